"""From a document to contracts."""

import json
import re
from pathlib import Path

import pytest
import yaml

from holdgate import HoldgateError, InvalidProgram, ToolCall, verify_call
from holdgate.backends import OpenAPI
from tests.backends.fixtures import approved, document, operation, parameter
from tests.support import corpus

TEXT = {"type": "string"}


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


def accepts(path, body):
    try:
        return verify_call(OpenAPI(path).capabilities(), ToolCall("op", {"body": body})).args == {"body": body}
    except InvalidProgram:
        return False


def sample(schema, definitions):
    """A least value for a schema of the corpus."""
    if "$ref" in schema:
        return sample(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    if branches := schema.get("anyOf") or schema.get("oneOf"):
        return sample(branches[0], definitions)
    kind = schema.get("type", "string")
    kind = kind if isinstance(kind, str) else kind[0]
    if kind == "object":
        return {name: sample(schema["properties"][name], definitions) for name in schema.get("required", ())}
    if kind == "array":
        return [sample(schema["items"], definitions)]
    plain = "http://127.0.0.1/" if schema.get("format") == "uri" else "x"
    return schema.get("enum", [{"string": plain, "boolean": True}.get(kind, max(1, schema.get("minimum", 1)))])[0]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["petstore.yaml", "qdrant.json"])
def test_every_operation_of_a_real_document_arrives_or_is_listed(name, gate_for, server):
    path = corpus(f"openapi/{name}")
    paths = (json.loads if name.endswith("json") else yaml.safe_load)(path.read_text())["paths"]
    declared = {
        each["operationId"]: (verb, route, each) for route, item in paths.items() for verb, each in item.items()
    }
    gate, skipped = gate_for(path), OpenAPI(path).skipped

    assert sorted([*gate.tools.names(), *skipped]) == sorted(declared)
    assert not skipped
    for tool in gate.tools:
        (verb, route, each), schema = declared[tool.name], tool.schema
        args = {name: sample(part, schema.get("$defs")) for name, part in schema["properties"].items()}
        if uploads := "upload" in tool.name:
            file = {"text": "content"}
            args["body"] = file if "base64" in schema["properties"]["body"]["properties"] else {"snapshot": file}
        result = approved(gate, tool.name, args)

        assert (result.status, result.proposal_id is None) == ("applied", verb == "get"), result
        seen, places = server.seen.pop(), {p["name"]: p["in"] for p in each.get("parameters", ())}
        assert (seen.method, seen.target.partition("?")[0]) == (verb.upper(), route.format(**args))
        assert re.findall(r"[?&](\w+)=", seen.target) == [name for name in places if places[name] == "query"]
        assert all(seen.headers[name] == args[name] for name in places if places[name] == "header")
        assert b"content" in seen.body if uploads else json.loads(seen.body or "null") == args.get("body")
        assert server.seen == []


def test_names_descriptions_and_tiers():
    paths = {
        "/pets/{id}": {"get": {"operationId": "getPetById"}, "head": {}, "delete": {"operationId": "drop a pet"}},
        "/search": {"post": {"operationId": "search", "summary": "Find.", "x-holdgate-tier": "read_only"}},
        "/logout": {"get": {"operationId": "logout", "summary": "Leave", "description": "Ends the session."}},
        "/a": {"put": {"operationId": "same", "summary": "A.", "x-holdgate-tier": "read_only"}},
        "/b": {"put": {"operationId": "Same", "summary": "B.", "deprecated": True}},
    }
    api = OpenAPI(document(paths), tiers={"logout": "irreversible", "same_*": "reversible"})

    assert [(each.name, each.tier, each.description) for each in api.capabilities()] == [
        ("getPetById", "read_only", "Get pet by id (GET /pets/{id})."),
        ("head_pets_id", "read_only", "Head pets id (HEAD /pets/{id})."),
        ("drop_a_pet", "irreversible", "Drop a pet (DELETE /pets/{id})."),
        ("search", "read_only", "Find."),
        ("logout", "irreversible", "Leave\n\nEnds the session."),
        ("same_put_a", "reversible", "A."),
        ("Same_put_b", "reversible", "B.\n\nDeprecated."),
    ]
    assert OpenAPI("api.json", only=["*pet*id"]).tools().names() == ["getPetById", "head_pets_id"]


SCHEMAS = {
    "Tree": {"type": "object", "properties": {"name": TEXT, "children": {"type": "array", "items": ref("Tree")}}},
    "Text": TEXT,
    "Stored": {"properties": {"id": {"readOnly": True}, "name": TEXT}, "required": ["id", "name"]},
    "Pet": {
        "required": ["kind"],
        "oneOf": [ref("Cat"), ref("Dog")],
        "discriminator": {"propertyName": "kind", "mapping": {"cat": "Cat", "dog": ref("Dog")["$ref"]}},
    },
    "Cat": {"allOf": [ref("Pet"), {"required": ["lives"]}]},
    "Dog": {"allOf": [ref("Pet")]},
}


@pytest.mark.parametrize(
    ("version", "schema", "good", "bad"),
    [
        (
            "3.0.3",
            ref("Tree"),
            {"children": [{"children": [{"name": "a"}]}]},
            {"children": [{"children": [{"name": []}]}]},
        ),
        ("3.0.3", {"type": "string", "enum": ["a"], "nullable": True}, None, "b"),
        ("3.0.3", {"allOf": [ref("Text")], "nullable": True}, None, []),
        ("3.0.3", TEXT, "a", None),
        ("3.0.3", {"maxLength": 1.0}, "a", "ab"),
        ("3.0.3", {"maximum": "1.5"}, 1.5, 2),
        ("3.1.0", {"type": ["string", "null"]}, None, []),
        ("3.0.3", {"type": "number", "minimum": 0, "exclusiveMinimum": True}, 0.1, 0),
        ("3.1.0", {"type": "number", "exclusiveMinimum": 0}, 0.1, 0),
        ("3.0.3", ref("Text") | {"maxLength": 1}, "ab", []),
        ("3.1.0", ref("Text") | {"maxLength": 1}, "a", "ab"),
        ("3.0.3", ref("Stored"), {"name": "a"}, {"id": 1}),
        ("3.0.3", ref("Pet"), {"kind": "cat", "lives": 9}, {"kind": "cat"}),
        ("3.0.3", {"type": "string", "pattern": "/^a+$/i", "required": True, "maxLength": "long"}, "aA", "b"),
        ("3.0.3", {"type": "string", "pattern": "(unclosed"}, "a", []),
        (
            "3.1.0",
            {"properties": {"nullable": {"const": {"$ref": "data"}}}},
            {"nullable": {"$ref": "data"}},
            {"nullable": 1},
        ),
    ],
)
def test_a_schema_means_what_its_version_says(version, schema, good, bad):
    path = document(operation(body=schema), version, components={"schemas": SCHEMAS})

    assert (accepts(path, good), accepts(path, bad)) == (True, False)


def test_yaml_is_read_as_version_1_2_with_shared_parts_and_other_files():
    Path("parts").mkdir()
    Path("parts/body.yaml").write_text("content: {application/json: {schema: {$ref: 'values.yaml#/a~1b'}}}")
    Path("parts/values.yaml").write_text("a/b: {enum: [no, 12:30, 2026-01-01, 007, 1e3]}")
    Path("api.yaml").write_text("""
        openapi: 3.1
        x-common: &common {in: query, required: true}
        paths:
          /things:
            parameters: [{<<: *common, name: shared}, {<<: *common, name: replaced}]
            post:
              operationId: op
              parameters: [{name: replaced, in: query}]
              requestBody: {$ref: parts/body.yaml}
              responses: {200: {$ref: '#/nowhere'}}
    """)
    [schema] = (capability.schema for capability in OpenAPI("api.yaml").capabilities())

    assert (list(schema["properties"]), schema["required"]) == (["shared", "replaced", "body"], ["shared"])
    assert schema["properties"]["body"] == {"enum": ["no", "12:30", "2026-01-01", "007", 1000]}


def test_definitions_with_one_name_are_numbered_alike_in_every_process():
    """A pin holds those names. They follow the document, and not the order of a set, which each process has its own."""
    for number in range(8):
        Path(f"{number}.json").write_text(json.dumps({"Item": {"const": number}}))
    holders = {f"Holder{number}": {"items": {"$ref": f"{number}.json#/Item"}} for number in range(8)}
    path = document(operation(body={"anyOf": list(map(ref, holders))}), components={"schemas": holders})

    definitions = OpenAPI(path).capabilities()[0].schema["$defs"]

    assert [part["const"] for part in definitions.values() if "const" in part] == [7, 6, 5, 4, 3, 2, 1, 0]


def test_half_an_emoji_costs_no_tool():
    path = document(operation(body={"description": "\ud83d", "enum": ["😀 \\ud83d"]}))

    assert accepts(path, "😀 \\ud83d")


def test_an_operation_that_cannot_be_expressed_is_listed_and_costs_no_other(server):
    faulty = {
        "never fetched": operation(body={"$ref": f"{server.url}/schema.json"}),
        "neither a JSON nor a YAML file": operation(body={"$ref": "a\0.json"}),
        "does not have": operation(body=ref("Missing")),
        "round in a circle": operation(body=ref("Circle")),
        "its body is multipart/mixed": operation(body={}, media="multipart/mixed"),
        "which OpenAPI 3 has not": operation(parameters=[parameter("a", "formData")]),
        "cannot be the name of a header": operation(parameters=[parameter("a: b", "header")]),
        "choose one of read_only": operation(**{"x-holdgate-tier": "safe"}),
        "over 20,000 parts": operation(body={"anyOf": [{}] * 20_000}),
    }
    for words, paths in faulty.items():
        sound = {"/sound": {"get": {"operationId": "sound"}}}
        api = OpenAPI(document(paths | sound, components={"schemas": {"Circle": ref("Circle")}}))

        assert api.tools().names() == ["sound"]
        assert words in api.skipped["op"]
    assert server.seen == []


def doubling(form):
    return "a0: &a0 {k: v}\n" + "".join(f"a{n + 1}: &a{n + 1} {form.replace('*', f'*a{n}')}\n" for n in range(60))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        pytest.param("", "not an OpenAPI 3 document", id="empty"),
        pytest.param('{"swagger": "1.2"}', "nor a Swagger 2 one", id="Swagger 1"),
        pytest.param('{"openapi": "3.1.0", "paths": {', "not valid JSON: .* line 1", id="cut JSON"),
        pytest.param("openapi: 3.1.0\npaths:\n\t/a: {}", r"api.yaml:3: not valid YAML.*not tabs", id="tab"),
        pytest.param("```yaml\nopenapi: 3.1.0\n```", "remove the Markdown fence", id="fence"),
        pytest.param("openapi:\xa03.1.0\npaths: {}", "non-breaking spaces", id="pasted space"),
        pytest.param('{"openapi": "3.1.0" /* a */ "paths": {}}', "a comment is not allowed", id="comment"),
        pytest.param("openapi: !!python/name:os.getcwd", "not valid YAML", id="Python tag"),
        pytest.param("openapi: !!bool perhaps", "not valid YAML", id="wrong tag"),
        pytest.param("a: &a [*a]\nb: &b {b: *b}", "not valid YAML", id="own alias"),
        pytest.param(doubling("[*, *]"), "its aliases stand for over", id="alias bomb"),
        pytest.param(doubling("{<<: [*, *]}"), "its aliases stand for over", id="merge bomb"),
        pytest.param("- " * 200_000, "nested over 200 levels", id="deep YAML"),
        pytest.param('{"a":' * 200_000, "nested too deeply", id="deep JSON"),
    ],
)
def test_an_unusable_document_is_refused_with_its_cause(text, words):
    Path("api.yaml").write_text(text)

    with pytest.raises(HoldgateError, match=words):
        OpenAPI("api.yaml")
