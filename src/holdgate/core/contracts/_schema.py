"""A JSON Schema: compiled on first need, and walked through its references and branches."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, lru_cache, partial
from itertools import chain, repeat
from typing import TYPE_CHECKING, Any, NamedTuple

from holdgate.core.contracts._rewriting import as_backends_read, compilable

if TYPE_CHECKING:
    from jsonschema_rs import Validator, ValidatorMap

NOT_BLANK = r"\S"

_TYPE_NAMES = {bool: "boolean", int: "integer", float: "number", str: "string", type(None): "null"}

# The keywords that judge a value without applying another schema to it.
_ASSERTIONS = frozenset(
    "type enum const multipleOf maximum exclusiveMaximum minimum exclusiveMinimum maxLength minLength pattern format"
    " maxItems minItems uniqueItems maxProperties minProperties required dependentRequired"
    " contentEncoding contentMediaType".split()
)

# How a text of each format starts. Python's types take more than the RFCs do, such as a time with no offset, and
# the function's own types judge the rest.
_FUNCTION_FORMATS = {
    "date-time": r"[0-9]{4}-[0-9]{2}-[0-9]{2}[Tt ][0-9]{2}:",
    "time": "",
    "duration": r"[^0-9]*[0-9]",
    "uri": r"\s*[A-Za-z][A-Za-z0-9+.-]*:",
    "email": r"(?s)[^@]+@.",
    "uuid": r"(urn:uuid:|\{)?([0-9A-Fa-f]-?){32}\}?\Z",
    "regex": "",
}


def json_type(value: object) -> str:
    return "object" if isinstance(value, dict) else _TYPE_NAMES.get(type(value), "array")


class Schema:
    """The contract for one tool's arguments.

    A schema that comes `from_backend` describes what that backend validates by itself. Its formats are then only
    notes, and its `oneOf` branches may overlap. `document` stays as it was published.
    """

    def __init__(self, document: Mapping[str, Any], *, from_function: bool = False, from_backend: bool = False) -> None:
        self.document = document
        self.from_function = from_function
        self.from_backend = from_backend
        self.views: dict[tuple[str, ...], View] = {}
        self._tests: dict[str, Callable[[Any], bool]] = {}
        self._assertions: dict[str, Validator] = {}

    @cached_property
    def root(self) -> "Node":
        return Node(self, "#", as_backends_read(self.document) if self.from_backend else self.document)

    @cached_property
    def view(self) -> "View":
        return View(self.root)

    @cached_property
    def validator(self) -> "Validator":
        from jsonschema_rs import validator_for

        return validator_for(compilable(self.root.body), **self._options())

    @cached_property
    def accepts(self) -> Callable[[Any], bool]:
        """Whether arguments meet the schema and are all declared, or admitted in so many words."""
        is_valid, declared = self.validator.is_valid, self.declared
        if self.root.get("additionalProperties") is False and self.root.get("$ref") is None:
            return is_valid
        return lambda args: (declared.issuperset(args) or next(self.undeclared(args), None) is None) and is_valid(args)

    def undeclared(self, args: Mapping[str, Any]) -> Iterator[str]:
        """The arguments that are neither declared nor admitted."""
        if not self._open:
            declared = self.declared
            yield from (name for name in args if not (name in declared or self.admits_extra(name)))

    @cached_property
    def parts(self) -> "ValidatorMap":
        from jsonschema_rs import validator_map_for

        return validator_map_for(compilable(self.root.body), **self._options())

    def test_of(self, node: "Node") -> Callable[[Any], bool]:
        """The function that says whether a node accepts a value."""
        if (test := self._tests.get(node.pointer)) is None:
            validator = self.parts.get(node.pointer)
            test = (lambda value: node.body is not False) if validator is None else validator.is_valid
            self._tests[node.pointer] = test
        return test

    def assertions(self, node: "Node") -> "Validator":
        """A validator of what a node itself demands of a value, apart from the schemas that it applies."""
        if node.pointer not in self._assertions:
            from jsonschema_rs import validator_for

            own = {keyword: demand for keyword, demand in node.body.items() if keyword in _ASSERTIONS}
            if needs := node.get("dependencies"):
                own["dependencies"] = {name: names for name, names in needs.items() if isinstance(names, list)}
            if draft := self.root.get("$schema"):
                own["$schema"] = draft
            self._assertions[node.pointer] = validator_for(compilable(own), **self._options())
        return self._assertions[node.pointer]

    def _options(self) -> dict[str, Any]:
        formats = {name: partial(_starts_with, start) for name, start in _FUNCTION_FORMATS.items()}
        return {
            "validate_formats": not self.from_backend,
            "offline": True,
            "formats": formats if self.from_function else None,
            "keywords": {"uniqueItems": _UniqueItems},
        }

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The declared top-level arguments, in order."""
        found = (name for node in self.root.flatten() for name in (*node.get("properties", ()), *node.required))
        return tuple(dict.fromkeys(found))

    @cached_property
    def declared(self) -> frozenset[str]:
        return frozenset(self.names)

    @cached_property
    def required(self) -> frozenset[str]:
        return frozenset(name for node in self.root.flatten(branches=False) for name in node.required)

    @cached_property
    def has_secrets(self) -> bool:
        """False only if no part of the schema can mark a secret, which spares walking the arguments."""
        text = repr(self.document)
        return "writeOnly" in text or "password" in text

    def admits_extra(self, name: str | None) -> bool:
        """Whether the schema says in so many words that this undeclared argument, or with None any, is welcome."""
        return self._open or any(name is None or _matcher(pattern)(name) for pattern in self._name_patterns)

    @cached_property
    def _open(self) -> bool:
        extras = self.view.all("additionalProperties") + self.view.all("unevaluatedProperties")
        return any(extra is not False for extra in extras)

    @cached_property
    def _name_patterns(self) -> list[str]:
        return [pattern for patterns in self.view.all("patternProperties") for pattern in patterns]


class Node(NamedTuple):
    """A place in a schema."""

    schema: Schema
    pointer: str
    body: Any

    def get(self, keyword: str, default: Any = None) -> Any:
        return self.body.get(keyword, default) if isinstance(self.body, dict) else default

    @property
    def required(self) -> list[str]:
        names = self.get("required")
        return names if isinstance(names, list) else []

    def at(self, *keys: str | int) -> "Node":
        pointer, body = self.pointer, self.body
        for key in keys:
            pointer, body = f"{pointer}/{str(key).replace('~', '~0').replace('/', '~1')}", body[key]
        return Node(self.schema, pointer, body)

    def accepts(self, value: object) -> bool:
        return self.schema.test_of(self)(value)

    def refuses_type(self, container: dict[str, Any] | list[Any]) -> bool:
        """Whether this very node wants another type than that of an object or array, which need not then be read."""
        return self.get("type") is not None and json_type(container) not in self.own_types()

    def each(self, keyword: str) -> list["Node"]:
        return [self.at(keyword, index) for index in range(len(self.get(keyword, ())))]

    def conjuncts(self) -> list["Node"]:
        """The schemas that hold here as well: the target of a local `$ref`, and the members of `allOf`."""
        nodes, reference = self.each("allOf"), self.get("$ref")
        if isinstance(reference, str) and (reference == "#" or reference.startswith("#/")):
            if "%" in reference:
                from urllib.parse import unquote

                reference = unquote(reference)
            target = self.schema.root
            try:
                for token in reference.split("/")[1:]:
                    key = token.replace("~1", "/").replace("~0", "~")
                    target = target.at(int(key) if isinstance(target.body, list) else key)
            except (LookupError, TypeError, ValueError):
                return nodes
            nodes.insert(0, target)
        return nodes

    def branches(self) -> list["Node"]:
        return self.each("anyOf") + self.each("oneOf")

    def flatten(self, *, branches: bool = True) -> Iterator["Node"]:
        """This node and every other that describes the same value, once each."""
        seen, stack = set(), [self]
        while stack:
            node = stack.pop()
            if node.pointer not in seen:
                seen.add(node.pointer)
                yield node
                more = node.conjuncts()
                if branches:
                    more += node.branches() + [node.at(word) for word in ("then", "else") if node.get(word)]
                    more += [node.at("dependentSchemas", name) for name in node.get("dependentSchemas", ())]
                stack += reversed(more)

    def child(self, key: str | int) -> "Node | None":
        """The schema that this very node gives to a property or an item. A bare yes or no to all the rest is none."""
        for child in self.children(key):
            if isinstance(child.body, dict) or child.pointer.count("/") > self.pointer.count("/") + 1:
                return child
        return None

    def children(self, key: str | int) -> list["Node"]:
        """Every schema that this very node applies to a property or an item."""
        if isinstance(key, str):
            found = [self.at("properties", key)] if key in self.get("properties", ()) else []
            for pattern in self.get("patternProperties", ()):
                if _matcher(pattern)(key):
                    found.append(self.at("patternProperties", pattern))
            rest = "additionalProperties"
        else:
            fixed, rest = self._item_keywords()
            found = [self.at(fixed, key)] if key < self.fixed_items else []
        return found if found or self.get(rest) is None else [self.at(rest)]

    def members(self, value: Any) -> Iterator[tuple[Any, "Node"]]:
        """Each key or index of an object or array, with each schema that this very node applies there."""
        if isinstance(value, dict):
            return ((key, child) for key in value for child in self.children(key))
        fixed = self.each(self._item_keywords()[0])
        rest = self.children(len(fixed))
        return zip(range(len(value)), chain(fixed, repeat(rest[0]) if rest else ()), strict=False)

    def suspect_members(self, value: Any) -> Iterator[tuple[Any, "Node"]]:
        """`members`, but quickly leaving out the items of an array that are accepted."""
        if isinstance(value, dict) or self.fixed_items or not (rest := self.children(0)):
            return self.members(value)
        accepts = self.schema.test_of(rest[0])
        return ((index, rest[0]) for index, item in enumerate(value) if not accepts(item))

    @property
    def fixed_items(self) -> int:
        """How many of an array's first items have a schema of their own."""
        return len(self.get(self._item_keywords()[0], ()))

    def _item_keywords(self) -> tuple[str, str]:
        return ("items", "additionalItems") if isinstance(self.get("items"), list) else ("prefixItems", "items")

    def own_types(self) -> list[str]:
        """The JSON types that this very node names, outright or through its listed values."""
        if (named := self.get("type")) is not None:
            return [named] if isinstance(named, str) else list(named)
        return list(dict.fromkeys(map(json_type, self.own_values())))

    def own_values(self) -> list[Any]:
        return [self.body["const"]] if self.get("const", self) is not self else list(self.get("enum", ()))


class View:
    """All that a schema says of one value, whichever branch says it."""

    def __init__(self, *nodes: Node) -> None:
        self.nodes = list({part.pointer: part for node in nodes for part in node.flatten()}.values())
        self._children: dict[str | int, View] = {}

    def child(self, key: str | int) -> "View":
        if isinstance(key, int):
            key = min(key, self._fixed_items)
        if (view := self._children.get(key)) is None:
            nodes = [child for node in self.nodes if (child := node.child(key)) is not None]
            if not nodes:
                return _NOTHING
            views, pointers = nodes[0].schema.views, tuple(node.pointer for node in nodes)
            view = views.get(pointers) or views.setdefault(pointers, View(*nodes))
            # A model chooses the other names, so keeping them would grow without end.
            if isinstance(key, int) or any(key in names for names in self.all("properties")):
                self._children[key] = view
        return view

    @cached_property
    def _fixed_items(self) -> int:
        return max((node.fixed_items for node in self.nodes), default=0)

    def all(self, keyword: str) -> list[Any]:
        return [value for node in self.nodes if (value := node.get(keyword)) is not None]

    @cached_property
    def types(self) -> list[str]:
        return list(dict.fromkeys(name for node in self.nodes for name in node.own_types()))

    @property
    def values(self) -> list[Any]:
        return [value for node in self.nodes for value in node.own_values()]

    @property
    def properties(self) -> list[str]:
        return list(dict.fromkeys(name for names in self.all("properties") for name in names))

    def with_defaults(self, value: Any) -> Any:
        """A value with the declared defaults of the fields that it leaves out, at any depth."""
        if isinstance(value, list | tuple) and self.nodes:
            return [self.child(at).with_defaults(item) for at, item in enumerate(value)]
        if isinstance(value, Mapping) and self.nodes:
            return self._defaults | {name: self.child(name).with_defaults(item) for name, item in value.items()}
        return value

    @cached_property
    def _defaults(self) -> dict[str, Any]:
        return {name: default for name in self.properties for default in self.child(name).all("default")}

    @cached_property
    def secret(self) -> bool:
        return True in self.all("writeOnly") or "password" in self.all("format")


_NOTHING = View()


class _UniqueItems:
    """The `uniqueItems` keyword. The validator's own takes quadratic time on large numbers that are close together."""

    def __init__(self, parent: object, demanded: object, path: object) -> None:
        self.demanded = demanded is True

    def validate(self, instance: Any) -> None:
        if self.demanded and isinstance(instance, list):
            items = json.loads(json.dumps(instance, sort_keys=True), parse_float=_whole_if_equal)
            if len(set(map(repr, items))) < len(items):
                raise ValueError("it has equal items")


def _whole_if_equal(text: str) -> float:
    number = float(text)
    return int(number) if number.is_integer() else number


def _starts_with(pattern: str, text: str) -> bool:
    return re.match(pattern, text) is not None


@lru_cache(maxsize=1024)
def _matcher(pattern: str) -> Callable[[str], bool]:
    """A test for a schema's pattern, which runs in the validator's engine. Python's own can backtrack for ever."""
    from jsonschema_rs import validator_for

    try:
        return validator_for(compilable({"pattern": pattern})).is_valid
    except ValueError:
        return lambda name: False
