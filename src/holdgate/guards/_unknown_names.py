"""Finding guards that protect nothing, because no tool, argument or field has the name that they give."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from holdgate.core._text import quote, suggest
from holdgate.core.contracts._capability import schema_of
from holdgate.core.contracts._schema import View
from holdgate.guards._guard import Guard, named_by
from holdgate.policy._unknown_names import unknown_rules

if TYPE_CHECKING:
    from holdgate.core.tools._catalog import Catalog


def naming_faults(guards: Sequence[Guard], catalog: "Catalog") -> Iterator[str]:
    subjects, arguments = [entry.subject for entry in catalog.entries], catalog.arguments()
    for guard in guards:
        for matcher, paths in named_by(guard):
            for rule in unknown_rules(matcher.rulebook, subjects, arguments):
                yield f"the guard {guard.name}: {quote(rule.text)} {rule.fault}"
            tools = [entry.tool for entry in catalog.entries if matcher.reaches(entry.subject)]
            if not tools or not all(tool.name in arguments for tool in tools):
                continue
            known = list(dict.fromkeys(name for tool in tools for name in arguments[tool.name]))
            for path in paths:
                if path in known:
                    continue
                name, *fields = path.split(".")
                if name not in known:
                    fault = f"{quote(path)} is not an argument of {' or '.join(tool.name for tool in tools[:3])}"
                    yield f"the guard {guard.name}: {fault}; {suggest(path, known)}"
                elif fault := _missing_field([schema_of(tool.capability).view.child(name) for tool in tools], fields):
                    yield f"the guard {guard.name}: in {quote(path)}, {fault}"


def _missing_field(views: Sequence[View], fields: Sequence[str]) -> str:
    """Why a path into an argument leads nowhere. An object that lists no fields, or welcomes others, may have any."""
    for at, field in enumerate(fields):
        views = [*views, *(view.child(0) for view in views)]
        known = list(dict.fromkeys(name for view in views for name in view.properties))
        if not known or ".".join(fields[at:]) in known:
            break
        if field not in known:
            others = (view.all(word) for view in views for word in ("additionalProperties", "patternProperties"))
            welcome = any(each is not False for found in others for each in found)
            return "" if welcome else f"there is no field {quote(field)}; {suggest(field, known)}"
        views = [view.child(field) for view in views]
    return ""
