"""From arguments to argv, under the operand and endpoint policy. Requests and tool calls both pass here."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from holdgate.core._text import quote
from holdgate.intent._facts import Facts
from holdgate.intent._profile import Operation, Refusal

_UNFIT = re.compile("[\x00-\x08\x0a-\x1f\x7f\ud800-\udfff]")


def missing(operation: Operation, args: Facts) -> Iterator[Refusal]:
    for names in operation.required:
        if args.keys().isdisjoint(names):
            what = " or ".join(operation.args[name].description for name in names)
            yield Refusal("missing_argument", f"{operation.id} needs {what}; add it, {operation.hint}")


def command_for(operation: Operation, given: Mapping[str, Any]) -> list[str]:
    """The argv for arguments that have met the schema. Raises `Refusal`."""
    args: Facts = {
        name: [] if value is True else [str(item) for item in value] if isinstance(value, list) else [str(value)]
        for name, value in given.items()
        if value is not False and value != []
    }
    if refusal := next(_faults(operation, args), None):
        raise refusal
    argv, used = list(operation.command), set[str]()
    for words in operation.argv:
        if words.fields == ["options"]:
            argv += _options(operation, args)
            used |= operation.options
        elif (rendered := words.render(args)) is not None:
            argv += rendered
            used.update(words.fields, words.condition.present)
    if unused := [name for name in args if name not in used]:
        cure = f"leave one of them out, {operation.hint}"
        raise Refusal("unsupported_argument", f"{operation.id} cannot combine {unused[0]} with the rest; {cure}")
    return argv


def _faults(operation: Operation, args: Facts) -> Iterator[Refusal]:
    yield from missing(operation, args)
    for name, values in args.items():
        argument = operation.args[name]
        for value in values:
            if value.lstrip().startswith("-"):
                fault = "starts with a dash and could be taken for an option; write a path as ./NAME"
            elif not value.strip() or _UNFIT.search(value):
                fault = f"is blank or holds control characters; give {argument.description}"
            elif argument.valid and not argument.valid.fullmatch(value):
                fault = f"is not {argument.description}; mend it, {operation.hint}"
            else:
                continue
            yield Refusal("unsupported_argument", f"{name}: {quote(value)} {fault}")
    for rule in operation.rules:
        if any(condition.holds(args) for condition in rule.when):
            yield Refusal(rule.code, rule.say)


def _options(operation: Operation, args: Facts) -> Iterator[str]:
    """The flags, in the order in which they were asked for."""
    for name, values in args.items():
        if name in operation.options and (flag := operation.args[name].flag):
            if not values:
                yield flag
            for value in values:
                yield from [flag + value] if flag.endswith("=") else [flag, value]
