"""Documents that are not one OpenAPI 3 file: Swagger 2, several files on a server, and a lone schema."""

import json
from base64 import b64encode
from pathlib import Path

import pytest

from holdgate import Gate
from holdgate.backends import OpenAPI
from holdgate.backends._mcp._server import backend_contract
from tests.backends.fixtures import approved, loopback, operation
from tests.backends.test_openapi_uploads import parts

SWAGGER = """
swagger: 2.0
host: HOST
basePath: /v2
schemes: [http]
produces: [application/vnd.rooms+json]
securityDefinitions: {login: {type: basic}}
parameters:
  id: {name: id, in: path, required: true, type: integer}
definitions:
  Room: {type: object, required: [name], properties: {name: {type: string}, note: {type: string, x-nullable: true}}}
paths:
  /rooms:
    get:
      operationId: list
      parameters:
        - {name: a, in: query, type: array, items: {type: integer}}
        - {name: b, in: query, type: array, items: {type: string}, collectionFormat: multi}
        - {name: c, in: query, type: array, items: {type: string}, collectionFormat: tsv}
        - {name: X-D, in: header, type: array, items: {type: string}, collectionFormat: pipes}
        - {name: limit, in: query, type: integer, maximum: 10, exclusiveMaximum: true}
  /rooms/{id}:
    parameters: [{$ref: "#/parameters/id"}]
    put:
      operationId: replace
      parameters: [{name: room, in: body, required: true, schema: {$ref: "#/definitions/Room"}}]
    patch:
      operationId: rename
      parameters: [{$ref: "parts/shared.yaml#/Name"}]
    post:
      operationId: tag
      parameters: [{name: tags, in: formData, required: true, type: array, items: {type: string}}]
  /photos:
    post:
      operationId: photo
      parameters: [{name: image, in: formData, type: file}, {name: title, in: formData, type: string}]
"""


def test_a_swagger_2_document_makes_the_requests_that_it_describes(server, monkeypatch):
    monkeypatch.setenv("LOGIN", "ann:password1")
    Path("api.yaml").write_text(SWAGGER.replace("HOST", server.url.removeprefix("http://")))
    Path("parts").mkdir()
    Path("parts/shared.yaml").write_text('Name: {name: n, in: body, schema: {$ref: "#/Text"}}\nText: {type: string}')
    with OpenAPI("api.yaml", credentials={"login": "LOGIN"}) as api, Gate(api.tools()) as gate:
        approved(gate, "list", {"a": [1, 2], "b": ["x", "y"], "c": ["x", "y"], "X-D": ["x", "y"]})
        approved(gate, "replace", {"id": 7, "body": {"name": "Blue", "note": None}})
        approved(gate, "rename", {"id": 7, "body": "Red"})
        approved(gate, "tag", {"id": 7, "body": {"tags": ["a", "b"]}})
        approved(gate, "photo", {"body": {"image": {"text": "P1"}, "title": "Door"}})
        faulty = [("list", {"limit": 10}), ("replace", {"id": 7, "body": {}}), ("tag", {"id": 7})]
        assert [gate.execute(*call).status for call in faulty] == ["invalid"] * 3

    listed, replaced, renamed, tagged, photo = server.seen
    assert (listed.target, listed.headers["x-d"]) == ("/v2/rooms?a=1,2&b=x&b=y&c=x%09y", "x|y")
    assert listed.headers["accept"] == "application/vnd.rooms+json"
    assert listed.headers["authorization"] == f"Basic {b64encode(b'ann:password1').decode()}"
    assert (replaced.target, json.loads(replaced.body)) == ("/v2/rooms/7", {"name": "Blue", "note": None})
    assert (renamed.body, tagged.body) == (b'"Red"', b"tags=a,b")
    assert parts(photo) == ([("title", "Door")], [("image", "file", b"P1")])


@pytest.mark.slow
def test_a_document_at_a_url_may_refer_to_its_own_server_and_to_no_other(server):
    with loopback() as other:
        Path("local.json").write_text("{}")
        references = {
            "sibling": "parts/body.json",
            "absolute": f"{server.url}/v2/text.json",
            "late": "late.json",
            "foreign": f"{other.url}/text.json",
            "schemeless": other.url.removeprefix("http:") + "/text.json",
            "redirected": "away.json",
            "file": Path("local.json").resolve().as_uri(),
        }
        paths = {}
        for name, reference in references.items():
            paths |= operation(path=f"/{name}", body={"$ref": reference}, operationId=name)
        answers = {
            "/latest.json": (302, {"location": "/v2/api.json"}, b""),
            "/v2/api.json": (200, {}, {"openapi": "3.1.0", "paths": paths}),
            "/v2/parts/body.json": (200, {}, {"$ref": "../text.json"}),
            "/v2/text.json": (200, {}, {"type": "string"}),
            "/v2/away.json": (302, {"location": f"{other.url}/text.json"}, b""),
        }
        server.answer = lambda seen: answers.get(seen.target, (503, {}, b""))
        api = OpenAPI(f"{server.url}/latest.json")

        assert [each.name for each in api.capabilities()] == ["sibling", "absolute"]
        assert [seen.target for seen in server.seen].count("/v2/text.json") == 1
        answers["/v2/late.json"] = answers["/v2/text.json"]
        assert [each.name for each in api.capabilities()] == ["sibling", "absolute", "late"]
        assert (list(api.skipped), other.seen) == (["foreign", "schemeless", "redirected", "file"], [])


@pytest.mark.parametrize(
    ("properties", "good", "bad"),
    [
        ({"x": {"type": "string", "required": True}}, "a", []),
        ({"x": {"type": "int", "minimum": 0, "exclusiveMinimum": True}}, 1, 0),
        ({"x": {"type": "string", "nullable": True, "enum": ["a"]}}, None, "b"),
        ({"x": {"type": "string", "pattern": "(", "maxLength": "2"}}, "ab", "abc"),
        ({"x": {"type": "object", "properties": []}}, {}, 1),
        ({"x": {"$ref": "#/properties/y"}, "y": {"type": "string", "required": False}}, "a", []),
        ({"x": {"$ref": "#/properties/y/oneOf/0"}, "y": {"oneOf": [{"type": "string"}, {"type": "null"}]}}, "a", None),
    ],
)
def test_a_loosely_written_schema_still_makes_a_contract(properties, good, bad):
    contract = backend_contract({"type": "object", "properties": properties})

    assert (contract.accepts({"x": good}), contract.accepts({"x": bad})) == (True, False)


def test_a_lone_schema_reads_no_file():
    Path("part.json").write_text("{}")

    with pytest.raises(ValueError, match="never fetched"):
        backend_contract({"properties": {"x": {"$ref": "part.json"}}})
