"""Masking secret arguments in a conversation's messages, which must stay acceptable to their provider."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from holdgate.core._program import Program
from holdgate.core.contracts._secrets import MASK, find_secrets, scrubbed, secret_texts
from holdgate.core.registries._registry import Registry
from holdgate.core.tools._tool import approved_schema
from holdgate.models._reply import echoed_args

_DISTINCT_LENGTH = 8
"""A shorter secret could be part of any word, so it is masked only where it is a whole value."""
_STRUCTURE = frozenset({"role", "type", "id", "name", "call_id", "tool_call_id", "tool_use_id"})


def secrets_in(program: Program, tools: Registry) -> Iterator[str]:
    """The secret arguments of a program, in each spelling that a message may have."""
    for call in program:
        if (tool := tools.get(call.name)) is not None and (schema := approved_schema(tool)).has_secrets:
            args = echoed_args(call.args)
            for text in secret_texts(args, find_secrets(schema, args)):
                yield from {text, json.dumps(text)[1:-1]}


def without_secrets(value: Any, secrets: Sequence[str]) -> Any:
    """Messages, or a part of them, with these texts masked. A model's signed thinking may not be altered."""
    if isinstance(value, list):
        return [without_secrets(each, secrets) for each in value]
    if isinstance(value, dict) and value.get("type") != "thinking":
        return {key: each if key in _STRUCTURE else without_secrets(each, secrets) for key, each in value.items()}
    if not isinstance(value, str):
        return value
    if value in secrets:
        return MASK
    for secret in secrets:
        value = value.replace(f'"{secret}"', f'"{MASK}"')
    return scrubbed(value, sorted((each for each in secrets if len(each) >= _DISTINCT_LENGTH), key=len, reverse=True))
