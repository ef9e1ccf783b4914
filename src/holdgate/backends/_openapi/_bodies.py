"""Request bodies: choosing a media type that a model can write, and encoding a value in it."""

import json
import secrets
from typing import Any, NamedTuple

from holdgate.backends._openapi._document import DocumentPart, Inexpressible
from holdgate.backends._openapi._schemas import Schemas, is_binary
from holdgate.backends._openapi._styles import as_text, styled
from holdgate.backends._openapi._uploads import FILE_SCHEMA, Contents, is_upload, upload_of
from holdgate.core._json import thaw
from holdgate.core._text import listing

_PREFERENCE = ("patch", "json", "form", "multipart", "text", "file")
_COMPOSING = ("allOf", "anyOf", "oneOf")
_STYLING = {"style", "explode", "allowReserved", "collectionFormat"}
# As in a browser, only these are escaped in the name of a field or a file. Servers decode nothing else.
_UNFIT_FOR_A_NAME = {code: f"%{code:02X}" for code in (*range(32), 127, ord('"'), ord("\\"))}


class Body(NamedTuple):
    media_type: str
    kind: str
    encoding: dict[str, Any]
    files: frozenset[str] = frozenset()
    """The fields of a multipart form that take files."""
    accepted: tuple[str, ...] = ()
    """The media types of a body that is one file."""

    @property
    def uploads(self) -> bool:
        return self.kind == "file" or bool(self.files)

    def paths(self, value: Any) -> list[str]:
        """The paths of the local files that a value names."""
        fields = value if isinstance(value, dict) else {}
        given = (
            [value] if self.kind == "file" else [item for n in fields if n in self.files for item in _each(fields[n])]
        )
        return [item["path"] for item in given if is_upload(item) and "path" in item]

    def encode(self, value: Any, contents: Contents | None) -> tuple[str, bytes]:
        """The content type and the content. Raises `ValueError` for a value that this media type cannot carry."""
        if self.kind in ("json", "patch"):
            return self.media_type, json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()
        if self.kind == "text":
            return self.media_type, as_text(value).encode()
        if self.kind == "file":
            _, media_type, content = upload_of(value, list(self.accepted), contents)
            return media_type, content
        if not isinstance(value, dict):
            raise ValueError("the body is sent as a form, so it must be an object; name each field")
        if self.kind == "form":
            pairs = (pair for name, item in value.items() for pair in self._pairs(name, item))
            return self.media_type, "&".join(pairs).encode()
        boundary = secrets.token_hex(16)
        line = f"--{boundary}".encode()
        parts = (part for name, item in value.items() for part in self._parts(name, item, contents))
        content = b"".join(b"%s\r\n%s\r\n" % (line, part) for part in parts) + line + b"--\r\n"
        return f"multipart/form-data; boundary={boundary}", content

    def _pairs(self, name: str, value: Any) -> list[str]:
        rules = DocumentPart(self.encoding, "").get(name)
        # With no style, a field goes by its content type, and an object's is JSON.
        as_json = not rules.table.keys() & _STYLING and (isinstance(value, dict) or is_json(rules.text("contentType")))
        return styled(name, "query", rules.table)._replace(as_json=as_json).in_query(value)

    def _parts(self, name: str, value: Any, contents: Contents | None) -> list[bytes]:
        rules = DocumentPart(self.encoding, "").get(name)
        types = [each.strip() for each in rules.text("contentType").split(",") if _fits_a_header(each.strip())]
        if name not in self.files and rules.table.keys() & _STYLING:
            return [_part(field, text.encode()) for field, text in styled(name, "query", rules.table).in_parts(value)]
        declared = next((each for each in types if "*" not in each), "")
        parts = []
        for item in [value] if is_json(declared) and name not in self.files else _each(value):
            if name in self.files and is_upload(item):
                filename, media_type, content = upload_of(item, types, contents)
                parts.append(_part(name, content, media_type, filename))
            elif is_json(declared) or isinstance(item, dict | list):
                parts.append(
                    _part(name, json.dumps(item).encode(), declared if is_json(declared) else "application/json")
                )
            else:
                parts.append(_part(name, as_text(item).encode(), declared))
        return parts


def _part(name: str, content: bytes, media_type: str = "", filename: str = "") -> bytes:
    head = f'Content-Disposition: form-data; name="{name.translate(_UNFIT_FOR_A_NAME)}"'
    if filename:
        head += f'; filename="{filename.translate(_UNFIT_FOR_A_NAME)}"'
    if media_type:
        head += f"\r\nContent-Type: {media_type}"
    return f"{head}\r\n\r\n".encode() + content


def _each(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def is_json(media_type: str) -> bool:
    return _bare(media_type).endswith(("/json", "+json"))


def body_of(request: DocumentPart, schemas: Schemas) -> tuple[Body, dict[str, Any]]:
    """How an operation's body is sent, and the schema of the argument."""
    content = request.get("content")
    kinds = {media: kind for media in content.table if (kind := _kind(media, content.get(media), schemas))}
    if not kinds:
        raise Inexpressible(f"its body is {listing(content.table)}, and only JSON, forms, text and files can be sent")
    media = min(kinds, key=lambda each: (_PREFERENCE.index(kinds[each]), each != "application/json", "*" in each))
    kind, declared = kinds[media], content.get(media).get("schema")
    if not _fits_a_header(media):
        raise Inexpressible("its body's media type cannot stand in a header")
    sent = {"json": "application/json", "text": "text/plain"}.get(kind, media) if "*" in media else media
    body = Body(sent, kind, content.get(media).get("encoding").table)
    if kind == "file":
        accepted = tuple(each for each in kinds if _fits_a_header(each))
        return body._replace(accepted=accepted), {**thaw(FILE_SCHEMA), "title": listing(accepted)}
    if kind == "text" and not _is_text(declared, schemas):
        return body, {"type": "string"}  # Its schema describes what the text means, as for XML.
    if kind == "multipart" and (files := _file_fields(declared, schemas)):
        return body._replace(files=files), schemas.convert(declared, "form")
    return body, schemas.convert(declared, "patch" if kind == "patch" else "")


def _kind(media: str, described: DocumentPart, schemas: Schemas) -> str | None:
    bare = _bare(media)
    if bare.endswith("merge-patch+json"):
        return "patch"
    if is_json(bare) or (bare in ("*/*", "application/*") and not _is_file(described.get("schema"), schemas)):
        return "json"
    if bare.startswith("text/") or bare.endswith(("/xml", "+xml", "yaml", "ndjson", "/jsonl", "/graphql", "/sql")):
        return "text"
    if bare.startswith("multipart/"):
        return "multipart" if bare == "multipart/form-data" else None
    return "form" if bare == "application/x-www-form-urlencoded" else "file"


def _bare(media_type: str) -> str:
    return media_type.partition(";")[0].strip().lower()


def _fits_a_header(text: str) -> bool:
    return bool(text) and text.isascii() and text.isprintable()


def _is_text(found: DocumentPart, schemas: Schemas) -> bool:
    return any(part.text("type") == "string" for part in schemas.parts(found))


def _is_file(found: DocumentPart, schemas: Schemas) -> bool:
    parts = list(schemas.parts(found, _COMPOSING))
    parts += [item for part in parts for item in schemas.parts(part.get("items"), _COMPOSING)]
    return any(map(is_binary, parts))


def _file_fields(form: DocumentPart, schemas: Schemas) -> frozenset[str]:
    tables = [part.get("properties") for part in schemas.parts(form, _COMPOSING)]
    return frozenset(name for table in tables for name in table.table if _is_file(table.get(name), schemas))
