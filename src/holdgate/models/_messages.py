"""The JSON of providers' messages: reading it from an SDK's objects, and making it fit to be sent back."""

from base64 import b64encode
from collections.abc import Callable, Mapping
from typing import Any

from holdgate.core._json import DEEPEST, plain, to_text
from holdgate.models._names import decoded
from holdgate.models._wording import sendable

Json = dict[str, Any]


def as_json(value: Any) -> Any:
    """An SDK object as a dict. Python's own values stay, so that verification sees a NaN as what it is."""
    if callable(dump := getattr(value, "model_dump", None)):
        return dump(by_alias=True, exclude_unset=True, warnings=False)
    return dict(value) if isinstance(value, Mapping) else value


def member(value: Json, key: str) -> Json:
    found = as_json(value.get(key))
    return found if isinstance(found, dict) else {}


def present(value: Json) -> Json:
    """A dict without its nulls, which SDKs write into a reply and APIs refuse in a request."""
    return {key: item for key, item in value.items() if item is not None}


def without_last(items: list[Json], unwanted: Callable[[Json], bool]) -> list[Json]:
    """Drop trailing items, such as reasoning that nothing follows, which makes an API refuse every later request."""
    end = len(items)
    while end and unwanted(items[end - 1]):
        end -= 1
    return items[:end]


def looks_like_a_call(item: Json) -> bool:
    """Whether an item of an unknown type may be waiting for an answer."""
    if not isinstance(kind := item.get("type"), str):
        return item.keys() != {"text"}
    if kind.endswith(("_output", "_result", "_response")):
        return False
    return kind.endswith(("call", "_use", "_request")) or not {"call_id", "arguments", "input"}.isdisjoint(item)


def echoed_args(args: Any) -> Json:
    """The arguments for the conversation. Servers refuse a whole request whose history has any that do not parse."""
    ready = plain(decoded(args))
    return ready if isinstance(ready, dict) else {}


def echoed_text(args: Any) -> str:
    return to_text(echoed_args(args))


def json_ready(value: Any, room: int = DEEPEST) -> Any:
    value = as_json(value)
    if isinstance(value, dict):
        return {sendable(str(key)): json_ready(item, room - 1) for key, item in value.items()} if room else {}
    if isinstance(value, list | tuple):
        return [json_ready(item, room - 1) for item in value] if room else []
    if isinstance(value, bytes):
        return b64encode(value).decode()
    return sendable(value) if type(value) is str else plain(value)
