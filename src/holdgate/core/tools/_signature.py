"""A function's signature and docstring as a contract, and its verified arguments as Python values."""

import functools
import inspect
import json
import re
import typing
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

from holdgate.core._call import ToolCall
from holdgate.core._context import Context
from holdgate.core._errors import InvalidProgram, Problem, WiringError, describe
from holdgate.core._json import plain
from holdgate.core._text import dotted
from holdgate.core.contracts._capability import object_schema
from holdgate.core.contracts._schema import Schema
from holdgate.core.tools._unions import can_multiply, too_costly

if TYPE_CHECKING:
    from pydantic import TypeAdapter


# The schema alone settles these types, so a function that takes nothing else never loads pydantic.
_SIMPLE: dict[Any, str] = {str: "string", int: "integer", float: "number", bool: "boolean"}
_EMPTY = inspect.Parameter.empty
_MOST_PROBLEMS = 50


class Signature:
    """What holdgate needs to know of one function."""

    def __init__(self, function: Callable[..., Any], name: str, namespace: dict[str, Any]) -> None:
        self.function = function
        self.name = name
        self.description, notes = read_docstring(_docstring(function))
        self._context_name: str | None = None
        self._floats: list[str] = []
        self._adapters: dict[str, TypeAdapter[Any]] = {}
        self._fields: dict[str, Any] = {}
        properties: dict[str, Any] = {}
        required: list[str] = []
        # What the developer has bound, such as a tenant or a key, is not the model's to see or change.
        bound = {name for layer in _layers(function) if isinstance(layer, functools.partial) for name in layer.keywords}
        for parameter in _signature(function).parameters.values():
            if parameter.name in bound:
                continue
            annotation = self._annotation(parameter, namespace)
            if _is_context(annotation) or (annotation is _EMPTY and parameter.name == "ctx"):
                self._context_name = parameter.name
            else:
                properties[parameter.name] = self._declare(parameter, annotation, notes.get(parameter.name), required)
        definitions = self._describe_rich(properties)
        self.contract = Schema({**object_schema(properties, required), **definitions}, from_function=True)
        # With nothing to convert, a call's own arguments are the function's, and `check` is not needed.
        self.converts = bool(self._floats or self._adapters)

    def check(self, call: ToolCall) -> dict[str, Any]:
        """The keyword arguments for a call that the schema accepts. Every pydantic validator runs here."""
        values = {**call.args}
        for name in self._floats:
            if name in values:
                values[name] = float(values[name])
        if self._adapters:
            self._convert(values)
        return values

    def handler(self) -> Callable[[Any, ToolCall], Any]:
        function, context = self.function, self._context_name
        if context is not None:
            return lambda ctx, call: function(**(ctx.converted if self.converts else call.args), **{context: ctx})
        if self.converts:
            return lambda ctx, call: function(**ctx.converted)
        return lambda ctx, call: function(**call.args)

    @functools.cached_property
    def _recursive_unions(self) -> frozenset[str]:
        """The parameters whose conversion could take exponential time."""
        return frozenset(name for name in self._adapters if can_multiply(self.contract.root.at("properties", name)))

    def _convert(self, values: dict[str, Any]) -> None:
        from pydantic import ValidationError

        problems, root = [], self.contract.root
        for name, adapter in self._adapters.items():
            try:
                if name in values:
                    if name in self._recursive_unions and too_costly(root.at("properties", name), values[name]):
                        raise ValueError("nests its alternatives too deeply to be converted; send a flatter value")
                    values[name] = _validated(adapter, values[name])
                elif name in self._fields:
                    values[name] = self._fields[name].get_default(call_default_factory=True)
            except ValidationError as error:
                errors = error.errors(include_url=False, include_context=False, include_input=False)[:_MOST_PROBLEMS]
                problems += [Problem(f"{dotted([name, *e['loc']])} is refused: {e['msg']}") for e in errors]
            except ValueError as error:
                problems.append(Problem(f"{dotted([name])} {error}"))
        if problems:
            raise InvalidProgram(problems)

    def _annotation(self, parameter: inspect.Parameter, namespace: dict[str, Any]) -> Any:
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise WiringError(f"{self.name}: parameter {str(parameter)!r} cannot be given by name; make it a named one")
        annotation = parameter.annotation
        if annotation is _EMPTY or (type(annotation) is type):
            return annotation
        if isinstance(annotation, str) and annotation.partition("[")[0].rpartition(".")[2] == "Context":
            return Context  # Its state type may exist for type checkers alone.
        try:
            holder = type("Parameter", (), {"__annotations__": {"it": annotation}})
            module = getattr(_body(self.function), "__globals__", {})
            return typing.get_type_hints(holder, module, namespace, include_extras=True)["it"]
        except Exception as error:
            if _is_context(annotation):
                return Context
            raise WiringError(
                f"{self.name}: the type of {parameter.name!r} cannot be resolved ({describe(error)}); "
                "import it at run time, before the tool is declared"
            ) from None

    def _declare(
        self, parameter: inspect.Parameter, annotation: Any, note: str | None, required: list[str]
    ) -> dict[str, Any]:
        name, default = parameter.name, parameter.default
        if annotation is _EMPTY:
            raise WiringError(
                f"{self.name}: parameter {name!r} has no type; annotate it, so that calls can be verified"
            )
        schema: dict[str, Any] = {"description": note} if note else {}
        if type(default).__name__ == "FieldInfo":
            annotation = Annotated[annotation, default]
            if not default.is_required():
                self._fields[name] = default
            else:
                required.append(name)
        elif default is _EMPTY:
            required.append(name)
        else:
            lost: list[str] = []
            shown = plain(default, lost)
            schema |= {} if lost else {"default": shown}
        if type(annotation) is type and annotation in _SIMPLE:
            if annotation is float:
                self._floats.append(name)
            return {"type": _SIMPLE[annotation], **schema}
        try:
            self._adapters[name] = _adapter(annotation)
        except Exception as error:
            raise self._inexpressible(name, error) from None
        metadata = getattr(annotation, "__metadata__", ())
        texts = [text for text in metadata if isinstance(text, str)]
        return schema | {"description": texts[-1]} if texts else schema

    def _describe_rich(self, properties: dict[str, Any]) -> dict[str, Any]:
        """Fill in the schemas that pydantic writes, and return the definitions that they share."""
        shared = []
        for name, adapter in self._adapters.items():
            try:
                text = _schema_text(adapter)
            except Exception as error:
                raise self._inexpressible(name, error) from None
            if "$defs" in text:
                shared.append(name)
            else:
                properties[name] = {**properties[name], **closed(json.loads(text))}
        if not shared:
            return {}
        from pydantic import TypeAdapter

        # Written in one go, so that two classes of one name get two definitions.
        schemas, definitions = TypeAdapter.json_schemas([(n, "validation", self._adapters[n]) for n in shared])
        for name in shared:
            properties[name] = {**properties[name], **closed(schemas[name, "validation"])}
        return closed(definitions)

    def _inexpressible(self, name: str, error: Exception) -> WiringError:
        return WiringError(
            f"{self.name}: the type of {name!r} has no JSON form ({str(error).splitlines()[0]}); "
            "take a JSON type, a dataclass or a pydantic model, and reach other objects through Context.state"
        )


def _is_context(annotation: Any) -> bool:
    return annotation is Context or typing.get_origin(annotation) is Context


def name_of(function: Any) -> str:
    """A function's name, also behind a partial. A callable object has that of its class."""
    layers = _layers(function)
    return next((layer.__name__ for layer in layers if hasattr(layer, "__name__")), type(layers[-1]).__name__)


def _layers(function: Any) -> list[Any]:
    """A callable, and what each partial or decorator in it wraps."""
    inner = function.func if isinstance(function, functools.partial) else getattr(function, "__wrapped__", None)
    return [function] if inner is None else [function, *_layers(inner)]


def _signature(function: Any) -> inspect.Signature:
    """A callable's signature. `inspect` overlooks what a partial binds, once `update_wrapper` has named it."""
    for layer in _layers(function):
        if isinstance(layer, functools.partial):
            stand_in: Any = lambda: None  # noqa: E731
            stand_in.__signature__ = _signature(layer.func)
            return inspect.signature(functools.partial(stand_in, *layer.args, **layer.keywords))
        if inspect.ismethod(layer) or hasattr(layer, "__signature__"):
            break
    return inspect.signature(function)


def _body(function: Any) -> Any:
    """The function whose parameters a callable has."""
    inner = _layers(function)[-1]
    if inspect.isroutine(inner):
        return inner
    return _layers(getattr(inner, "__init__" if isinstance(inner, type) else "__call__"))[-1]


def _docstring(function: Any) -> str | None:
    inner, body = _layers(function)[-1], _body(function)
    own = body.__doc__ if inspect.isroutine(body) and not isinstance(inner, type) else None
    text: str | None = own or inner.__doc__
    return text


def _adapter(annotation: Any) -> "TypeAdapter[Any]":
    try:
        hash(annotation)
    except TypeError:
        return _shared_adapter.__wrapped__(annotation, "")
    # Literal["a", "b"] equals Literal["b", "a"], yet their schemas read differently.
    return _shared_adapter(annotation, repr(annotation))


@functools.lru_cache(maxsize=1024)
def _shared_adapter(annotation: Any, spelling: str) -> "TypeAdapter[Any]":
    from pydantic import TypeAdapter

    from holdgate.core.tools._typed_dicts import readable

    return TypeAdapter(readable(annotation))


@functools.lru_cache(maxsize=1024)
def _schema_text(adapter: "TypeAdapter[Any]") -> str:
    return json.dumps(adapter.json_schema())


def _validated(adapter: "TypeAdapter[Any]", value: Any) -> Any:
    # Left to itself, pydantic drops the fields that a union's branch or a dataclass does not take.
    converted = adapter.validate_json(json.dumps(value), extra=None if _admits_extras(adapter) else "forbid")
    if type(value) is float and type(converted).__name__ == "Decimal" and float(f"{value:.15g}") != value:
        raise ValueError("has more digits than a JSON number keeps; send it as a string")
    return converted


@functools.lru_cache(maxsize=1024)
def _admits_extras(adapter: "TypeAdapter[Any]") -> bool:
    return "_behavior': 'allow'" in repr(adapter.core_schema)


def closed(schema: dict[str, Any]) -> dict[str, Any]:
    """Refuse undeclared fields of nested models too, which pydantic would silently ignore."""
    if "properties" in schema:
        schema.setdefault("additionalProperties", False)
    inner = [schema.get("items"), schema.get("additionalProperties")]
    inner += [item for keyword in ("anyOf", "oneOf", "allOf", "prefixItems") for item in schema.get(keyword, ())]
    inner += [item for keyword in ("properties", "$defs") for item in schema.get(keyword, {}).values()]
    for item in inner:
        if isinstance(item, dict):
            closed(item)
    return schema


_GOOGLE_SECTION = re.compile(
    r"^(Args|Arguments|Params|Parameters|Returns|Yields|Raises):\n([ \t].*\n?|\n)*", re.MULTILINE
)


def read_docstring(docstring: str | None) -> tuple[str, dict[str, str]]:
    """The description, and a note on each parameter, in Google, NumPy, Sphinx or Epydoc style."""
    text = inspect.cleandoc(docstring or "")
    signs = {"REST": "\n:", "NUMPYDOC": "\n---", "EPYDOC": "\n@", "GOOGLE": ":\n"}
    style = next((name for name, sign in signs.items() if sign in text), None)
    if style is None:
        return text, {}
    import docstring_parser

    try:
        parsed = docstring_parser.parse(text, docstring_parser.DocstringStyle[style])
    except docstring_parser.ParseError:
        return text, {}
    notes = {param.arg_name: " ".join(param.description.split()) for param in parsed.params if param.description}
    if style == "GOOGLE":  # The parser drops the sections that it does not know, such as a warning.
        return _GOOGLE_SECTION.sub("", text).strip() or text, notes
    return (parsed.description or "").strip() if notes else text, notes
