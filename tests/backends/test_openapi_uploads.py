"""Files in requests, as a real form parser reads them, and the rules on reading them."""

import io
import os
from base64 import b64encode
from pathlib import Path

import pytest
from python_multipart import parse_form

from holdgate import Gate, Policy, ToolCall
from holdgate.backends import OpenAPI
from tests.backends.fixtures import approved, document, operation

BINARY = {"type": "string", "format": "binary"}
PNG = b"\x89PNG\r\n\x00\xff--"
MULTIPART = "multipart/form-data"


def parts(seen):
    """The text fields, and the name, file name and content of each file."""
    fields, files = [], []
    parse_form(
        {"Content-Type": seen.headers["content-type"].encode()},
        io.BytesIO(seen.body),
        lambda field: fields.append((field.field_name.decode(), field.value.decode())),
        lambda file: files.append((file.field_name.decode(), file.file_name.decode(), file.file_object.getvalue())),
    )
    return fields, files


@pytest.fixture
def attach(server):
    """Makes a gate whose one tool, `op`, would upload any file unasked, were it not for the rules on reading."""
    Path("private").mkdir()
    Path("private/pay.csv").write_text("salaries")
    Path("logo.png").write_bytes(PNG)
    form = {"type": "object", "properties": {"file": BINARY, "title": {"type": "string"}}, "required": ["file"]}
    path, gates = document(operation(body=form, media=MULTIPART)), []
    with OpenAPI(path, base_url=server.url, tiers={"op": "reversible"}) as api:
        yield lambda **rules: gates.append(Gate(api.tools(), policy=Policy(**rules))) or gates[-1]
    for gate in gates:
        gate.close()


def test_a_fields_name_arrives_as_it_is_and_stays_in_its_header(gate_for, server):
    form = {"type": "object", "additionalProperties": {"type": "string"}}
    gate = gate_for(document(operation(body=form, media=MULTIPART)))
    fields = dict.fromkeys(["meta:owner", "größe", "a/b=c; 100%", "tags[]"], "x")

    approved(gate, "op", {"body": fields | {'a"\r\nX: 1': "y"}})

    assert parts(server.seen[0]) == ([*fields.items(), ("a%22%0D%0AX: 1", "y")], [])


def upload(**file):
    return ToolCall("op", {"body": {"file": file}})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "name", "content", "media_type"),
    [
        ({"path": "logo.png"}, "logo.png", PNG, "image/png"),
        ({"text": "é\r\n", "filename": "notiz ä.txt"}, "notiz ä.txt", "é\r\n".encode(), "text/plain"),
        ({"base64": b64encode(PNG).decode(), "content_type": "image/x-mine"}, "file", PNG, "image/x-mine"),
        ({"text": "x", "filename": 'a"\r\nX: y'}, "a%22%0D%0AX: y", b"x", "application/octet-stream"),
    ],
)
def test_a_file_arrives_whole_with_its_name_and_type(file, name, content, media_type, attach, server):
    assert attach().execute("op", {"body": {"file": file, "title": "Logo"}}).status == "applied"

    assert parts(server.seen[0]) == ([("title", "Logo")], [("file", name, content)])
    assert f"Content-Type: {media_type}\r\n".encode() in server.seen[0].body


def test_files_are_found_behind_references_lists_and_unions(gate_for, server):
    base = {"properties": {"pages": {"type": "array", "items": {"$ref": "#/components/schemas/File"}}}}
    own = {"properties": {"cover": {"anyOf": [BINARY, {"type": "string", "format": "uri"}]}}}
    form = {"allOf": [{"$ref": "#/components/schemas/Base"}, own]}
    gate = gate_for(
        document(operation(body=form, media=MULTIPART), components={"schemas": {"Base": base, "File": BINARY}})
    )

    approved(gate, "op", {"body": {"pages": [{"text": "1"}, {"text": "2"}], "cover": "https://example.com/c"}})

    assert parts(server.seen[0]) == (
        [("cover", "https://example.com/c")],
        [("pages", "file", b"1"), ("pages", "file", b"2")],
    )


@pytest.mark.parametrize(("media", "sent"), [("image/*", "image/png"), ("application/octet-stream",) * 2])
def test_a_body_may_be_one_file(media, sent, gate_for, server):
    Path("logo.png").write_bytes(PNG)

    approved(gate_for(document(operation("put", body=BINARY, media=media))), "op", {"body": {"path": "logo.png"}})

    assert (server.seen[0].headers["content-type"], server.seen[0].body) == (sent, PNG)


@pytest.mark.parametrize(
    ("file", "status", "words"),
    [
        ({}, "invalid", "exactly one of"),
        ({"path": "logo.png", "text": "x"}, "invalid", "exactly one of"),
        ({"base64": "not base64!"}, "invalid", "cannot be decoded"),
        ({"text": "x", "content_type": "a/b\r\nX: y"}, "invalid", "not a media type"),
        ({"path": "a\0"}, "invalid", "NUL"),
        ({"path": "missing.png"}, "failed", "no such file"),
        ({"path": "private"}, "failed", "cannot read"),
        ({"path": "huge"}, "failed", "at most"),
    ],
)
def test_a_file_that_cannot_be_sent_says_why(file, status, words, attach, server):
    Path("huge").touch()
    os.truncate("huge", 2**31)

    [result] = attach().run([upload(**file)])

    assert (result.status, words in (result.error or result.reason), server.seen) == (status, True, [])


@pytest.mark.parametrize("path", ["private/pay.csv", "link.csv"])
def test_a_rule_against_reading_a_file_stops_the_program_that_uploads_it(path, attach, server):
    os.symlink("private/pay.csv", "link.csv")
    gate = attach(deny=["Read(private/**)"], allow=["op"])

    outcome = gate.run([upload(path="logo.png"), upload(path=path)])

    assert ([result.status for result in outcome], server.seen) == (["skipped", "denied"], [])


@pytest.mark.parametrize("path", [".env", "../elsewhere.txt"])
def test_a_secret_or_distant_file_is_held_although_the_tool_is_allowed(path, attach, server):
    Path("project").mkdir()
    Path("project", path).write_text("KEY=1")
    gate = attach(allow=["op"])

    [result] = gate.run([upload(path=path)], cwd="project")

    assert (result.status, "it uploads a file" in result.reason, server.seen) == ("held", True, [])
    assert "(5 bytes)" in gate.proposal(result).diff
    assert (gate.approve(result).status, parts(server.seen[0])[1][0][2]) == ("applied", b"KEY=1")


@pytest.mark.parametrize("change", ["content", "link"])
def test_approval_sends_no_other_bytes_than_those_that_were_held(change, attach, server):
    gate = attach(ask=["op"], deny=["Read(private/**)"])
    [held] = gate.run([upload(path="logo.png")])
    Path("logo.png").unlink()
    Path("logo.png").write_text("other") if change == "content" else os.symlink("private/pay.csv", "logo.png")

    assert (gate.approve(held).status, server.seen) == ("stale" if change == "content" else "denied", [])


def test_multipart_fields_follow_their_encoding(gate_for, server):
    encoding = {
        "tags": {"explode": False},
        "ids": {"style": "pipeDelimited"},
        "size": {"explode": True},
        "sheet": {"contentType": "text/csv"},
        "meta": {"contentType": "application/vnd.acme+json"},
    }
    request = {"content": {MULTIPART: {"schema": {"type": "object"}, "encoding": encoding}}}
    body = {"tags": ["a b", "c"], "ids": [1, 2], "size": {"w": 3, "h": 4}, "sheet": "a,b", "meta": [1]}

    approved(gate_for(document(operation(requestBody=request))), "op", {"body": body})

    fields = [("tags", "a b,c"), ("ids", "1|2"), ("w", "3"), ("h", "4"), ("sheet", "a,b"), ("meta", "[1]")]
    assert parts(server.seen[0]) == (fields, [])
    assert b"Content-Type: text/csv\r\n\r\na,b" in server.seen[0].body
    assert b"Content-Type: application/vnd.acme+json\r\n\r\n[1]" in server.seen[0].body
