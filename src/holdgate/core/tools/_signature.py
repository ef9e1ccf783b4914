"""A function's signature and docstring as a contract, and its verified arguments as Python values."""

import functools
import inspect
import re
import typing
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

from holdgate.core._call import ToolCall
from holdgate.core._context import Context
from holdgate.core._errors import InvalidProgram, Problem, WiringError, describe
from holdgate.core._json import plain
from holdgate.core.contracts._capability import object_schema
from holdgate.core.contracts._schema import Schema

if TYPE_CHECKING:
    from holdgate.core.tools._conversion import Conversion


# The schema alone settles these types, so a function that takes nothing else never loads pydantic.
_SIMPLE: dict[Any, str] = {str: "string", int: "integer", float: "number", bool: "boolean"}
_EMPTY = inspect.Parameter.empty


class Signature:
    """What holdgate needs to know of one function."""

    def __init__(self, function: Callable[..., Any], name: str, namespace: dict[str, Any]) -> None:
        self.function = function
        self.name = name
        self.description, notes = _read_docstring(_docstring(function))
        self._context_name: str | None = None
        self._floats: list[str] = []
        self._conversions: dict[str, Conversion] = {}
        self._fields: dict[str, Any] = {}
        self._required: list[str] = []
        properties: dict[str, Any] = {}
        # What the developer has bound, such as a tenant or a key, is not the model's to see or change.
        bound = {name for layer in _layers(function) if isinstance(layer, functools.partial) for name in layer.keywords}
        for parameter in _signature(function).parameters.values():
            if parameter.name in bound:
                continue
            annotation = self._annotation(parameter, namespace)
            if _is_context(annotation) or (annotation is _EMPTY and parameter.name == "ctx"):
                self._context_name = parameter.name
            else:
                properties[parameter.name] = self._declare(parameter, annotation, notes.get(parameter.name))
        document = object_schema(properties, self._required)
        if self._conversions:
            from holdgate.core.tools._conversion import add_schemas

            add_schemas(document, self._conversions)
        self.contract = Schema(document, from_function=True)
        # With nothing to convert, a call's own arguments are the function's, and `check` is not needed.
        self.converts = bool(self._floats or self._conversions)

    def check(self, call: ToolCall) -> dict[str, Any]:
        """The keyword arguments for a call that the schema accepts. Every pydantic validator runs here."""
        values = {name: float(value) if name in self._floats else value for name, value in call.args.items()}
        problems: list[Problem] = []
        for name, conversion in self._conversions.items():
            if name in values:
                values[name] = conversion.convert(name, values[name], problems)
            elif name in self._fields:
                values[name] = self._fields[name].get_default(call_default_factory=True)
        if problems:
            raise InvalidProgram(problems)
        return values

    def handle(self, ctx: Any, call: ToolCall) -> Any:
        args = ctx.converted if self.converts else call.args
        return self.function(**args, **{self._context_name: ctx}) if self._context_name else self.function(**args)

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

    def _declare(self, parameter: inspect.Parameter, annotation: Any, note: str | None) -> dict[str, Any]:
        """A parameter's schema, but for the part that pydantic writes."""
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
                self._required.append(name)
        elif default is _EMPTY:
            self._required.append(name)
        else:
            lost: list[str] = []
            shown = plain(default, lost)
            schema |= {} if lost else {"default": shown}
        if type(annotation) is type and annotation in _SIMPLE:
            if annotation is float:
                self._floats.append(name)
            return {"type": _SIMPLE[annotation], **schema}
        from holdgate.core.tools._conversion import conversion_of

        try:
            self._conversions[name] = conversion_of(annotation)
        except Exception as error:
            raise WiringError(
                f"{self.name}: the type of {name!r} has no JSON form ({str(error).splitlines()[0]}); "
                "take a JSON type, a dataclass or a pydantic model, and reach other objects through Context.state"
            ) from None
        metadata = getattr(annotation, "__metadata__", ())
        texts = [text for text in metadata if isinstance(text, str)]
        return schema | {"description": texts[-1]} if texts else schema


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


_GOOGLE_SECTION = re.compile(
    r"^(Args|Arguments|Params|Parameters|Returns|Yields|Raises):\n([ \t].*\n?|\n)*", re.MULTILINE
)


def _read_docstring(docstring: str | None) -> tuple[str, dict[str, str]]:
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
