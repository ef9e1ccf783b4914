"""Reading an OpenAPI document, in JSON or YAML, and following its references."""

import json
import os
from collections.abc import Iterable
from typing import Any, NamedTuple
from urllib.parse import unquote, urljoin, urlsplit

import httpx2

from holdgate.backends._half_characters import without_halves
from holdgate.backends._openapi._yaml import parse_yaml
from holdgate.backends._urls_and_secrets import is_url, public_url
from holdgate.config._files import MAX_FILE_BYTES, decode, read_text
from holdgate.core._errors import ConfigError, ContractError, describe
from holdgate.core._json import fault_in_json
from holdgate.core._text import quote

_MOST_FILES = 5000
_MOST_REDIRECTS = 10


class Inexpressible(Exception):
    """An operation cannot become a tool. The message is the reason."""


class DocumentPart(NamedTuple):
    """A part of a document, with the file from which its own references start."""

    node: Any
    file: str

    def get(self, key: str) -> "DocumentPart":
        return self._inner(self.table.get(key))

    @property
    def table(self) -> dict[str, Any]:
        return self.node if isinstance(self.node, dict) else {}

    @property
    def members(self) -> list["DocumentPart"]:
        return list(map(self._inner, self.node)) if isinstance(self.node, list) else []

    def text(self, key: str) -> str:
        value = self.table.get(key)
        return "" if isinstance(value, dict | list | None) else str(value).strip()

    def _inner(self, node: Any) -> "DocumentPart":
        """Wrap a child of this part. A part that was put together from several files holds theirs as they are."""
        return node if isinstance(node, DocumentPart) else DocumentPart(node, self.file)


class ApiDocument:
    """An OpenAPI document and the files that it refers to.

    `root` is the parsed text of `origin`, which is a path or a URL. With no origin, it may refer only to itself.
    """

    def __init__(self, root: Any, origin: str = "", timeout: float = 30) -> None:
        self.origin = origin
        self.root = DocumentPart(root, origin)
        version = self.root.text("openapi")
        self.is_swagger = not version and self.root.text("swagger").startswith("2")
        self.is_30 = self.is_swagger or version.startswith("3.0") or version == "3"
        self.is_whole = True
        """False once a file that it refers to could not be fetched."""
        self._timeout = timeout
        self._files: dict[str, Any] = {origin: root}
        self._faults: dict[str, str] = {}

    def follow(self, found: DocumentPart) -> DocumentPart:
        """What a part stands for, after any chain of references. Keys beside a reference are laid over its target."""
        beside: dict[str, Any] = {}
        for _ in range(50):
            if not isinstance(reference := found.table.get("$ref"), str):
                return DocumentPart({**found.table, **beside}, found.file) if beside else found
            beside = {key: value for key, value in found.table.items() if key != "$ref"} | beside
            found = self.at(*self.address(reference, found.file))
        raise Inexpressible("its references go round in a circle")

    def address(self, reference: str, base: str) -> tuple[str, str]:
        """The file and JSON pointer that a reference names."""
        file, _, pointer = reference.partition("#")
        if not file:
            return base, unquote(pointer)
        if is_url(base) and (url := _on_same_server(base, file)):
            return url, unquote(pointer)
        if "://" in file or is_url(base) or not base:
            raise Inexpressible(f"it refers to {quote(reference)}, and what lies on another server is never fetched")
        return os.path.normpath(os.path.join(os.path.dirname(base), unquote(file))), unquote(pointer)

    def at(self, file: str, pointer: str) -> DocumentPart:
        node = self._files[file] if file in self._files else self._load(file)
        try:
            if pointer and not pointer.startswith("/"):
                return DocumentPart(_anchored(node, pointer), file)
            for token in pointer.split("/")[1:]:
                node = node[int(token) if isinstance(node, list) else token.replace("~1", "/").replace("~0", "~")]
        except (LookupError, TypeError, ValueError):
            raise Inexpressible(f"it refers to {quote('#' + pointer)}, which the document does not have") from None
        return DocumentPart(node, file)

    def _load(self, file: str) -> Any:
        if not is_url(file) and not (file.isprintable() and file.lower().endswith((".json", ".yaml", ".yml"))):
            raise Inexpressible(f"it refers to {quote(file)}, which is neither a JSON nor a YAML file")
        if is_url(file) and len(self._files) + len(self._faults) >= _MOST_FILES:
            raise Inexpressible(f"the document refers to over {_MOST_FILES:,} files; bundle it into one")
        if file not in self._faults:
            try:
                text, _ = fetch(file, self._timeout, may_leave=False)
                return self._files.setdefault(file, _parse(text, _shown(file)))
            except (ConfigError, ContractError) as error:
                self._faults[file], self.is_whole = str(error), False
        raise Inexpressible(self._faults[file])


def read_document(text: str, origin: str, timeout: float) -> ApiDocument:
    document = ApiDocument(_parse(text, _shown(origin)), origin, timeout)
    if not (document.is_swagger or document.root.text("openapi").startswith("3")):
        raise ConfigError(
            f'{_shown(origin)}: not an OpenAPI 3 document, nor a Swagger 2 one: it has neither "openapi: 3.x" nor '
            '"swagger: 2.0"; check that it is the one'
        )
    return document


def fetch(origin: str, timeout: float, *, may_leave: bool = True) -> tuple[str, str]:
    """The text at a path or URL, and where it was found. Unless it `may_leave`, redirects stay on the server."""
    if not is_url(origin):
        return read_text(origin), origin
    url, shown = origin, public_url(origin)
    try:
        for _ in range(_MOST_REDIRECTS):
            with httpx2.stream("GET", url, timeout=timeout) as response:
                if response.is_success:
                    return decode(_content(response.iter_bytes(), shown), shown), url
            onward = str(response.next_request.url) if response.next_request else ""
            if not (onward and (may_leave or _on_same_server(url, onward))):
                break
            url = onward
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise ContractError(f"{shown} cannot be fetched: {describe(error)}; check that it is up") from None
    raise ContractError(f"{shown} answers HTTP {response.status_code}; check the URL")


def _content(chunks: Iterable[bytes], shown: str) -> bytes:
    data = bytearray()
    for chunk in chunks:
        data += chunk
        if len(data) > MAX_FILE_BYTES:
            raise ContractError(f"{shown} is larger than {MAX_FILE_BYTES:,} bytes; check the URL")
    return bytes(data)


def _on_same_server(base: str, reference: str) -> str | None:
    """The URL that a reference names, if it has the scheme, host and port of `base`."""
    try:
        url = urljoin(base, reference)
        here, there = urlsplit(base), urlsplit(url)
    except ValueError:
        return None
    return url if (here.scheme, here.netloc.lower()) == (there.scheme, there.netloc.lower()) else None


def _shown(origin: str) -> str:
    return public_url(origin) if is_url(origin) else origin


def _anchored(root: Any, anchor: str) -> Any:
    stack, seen = [root], set()
    while True:
        node = stack.pop()  # An anchor that is not there ends in a LookupError.
        if isinstance(node, dict) and node.get("$anchor") == anchor:
            return node
        if isinstance(node, dict | list) and id(node) not in seen:
            seen.add(id(node))
            stack += node.values() if isinstance(node, dict) else node


def _parse(text: str, origin: str) -> Any:
    if not (text.lstrip().startswith("{") or origin.lower().endswith(".json")):
        return parse_yaml(text, origin)
    try:
        return json.loads(without_halves(text.encode()).decode(), strict=False)
    except RecursionError:
        fault = "it is nested too deeply"
    except ValueError as error:
        fault = fault_in_json(error) if isinstance(error, json.JSONDecodeError) else str(error)
    try:
        return parse_yaml(text, origin)  # YAML has braces too, and files are misnamed.
    except ConfigError:
        raise ConfigError(f"{origin}: not valid JSON: {fault}; mend the file") from None
