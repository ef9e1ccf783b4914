"""The forms that edit a call, and the way back from a form to an edit.

An argument gets a field that fits its schema, and `AskUserQuestion` gets its questions with their options.
"""

import json
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import date
from typing import Any, Literal, NamedTuple

from holdgate.core._errors import ProposalError
from holdgate.core._json import parse_json
from holdgate.core._text import quote
from holdgate.core.contracts._schema import Schema, View, json_type
from holdgate.core.contracts._secrets import MASK
from holdgate.ledger._records import Record
from holdgate.runtime._proposal import Proposal
from holdgate.runtime.review._decisions import edited
from holdgate.serve._inbox._values import default_of, is_long, json_text, shows

Kind = Literal["text", "crlf", "date", "integer", "number", "choice", "secret", "json", "too_long"]

# Spaces of other widths, and what joins or parts letters and emoji. People write these, and a text field keeps them.
_OF_ORDINARY_TEXT = re.compile("[\u00a0\u00ad\u2000-\u200d\u202f\u205f\u2060\u3000\ufe0e]")
_NUMBER = re.compile(r"([+-]?)([0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?")


class Field(NamedTuple):
    key: str
    """Its name in the form. An argument's own name may hold anything, and a browser would alter some of it."""
    name: str
    kind: Kind
    text: str
    """What the field starts with. A field that comes back so is no part of the edit."""
    required: bool
    description: str
    choices: list[tuple[str, str]]
    default: Any

    @property
    def is_one_line(self) -> bool:
        return self.kind == "text" and "\n" not in self.text


class AskedQuestion(NamedTuple):
    text: str
    options: list[tuple[str, str]]
    """Each option's label and description."""
    several: bool


class FaultyEdit(ProposalError):
    """An edit that is refused. `keys` are those of the fields to mend."""

    def __init__(self, why: str, proposal: Proposal, names: Collection[str]) -> None:
        super().__init__(why)
        self.keys = [field.key for field in fields_of(proposal) if field.name in names]


def fields_of(proposal: Proposal, *, whole: bool = False) -> list[Field]:
    schema, args = Schema(proposal.schema), proposal.call.args
    if not isinstance(args, dict):
        return []
    fields = []
    for index, name in enumerate(dict.fromkeys([*args, *schema.names])):
        view, value = schema.view.child(name), args.get(name)
        choices = _choices(view, value)
        kind = "too_long" if not whole and is_long(value) else _kind(view, value, bool(choices))
        required = name in schema.required or name == proposal.missing
        description = str(next(iter(view.all("description")), ""))
        text, default = _text(kind, value), default_of(view)
        fields.append(Field(f"arg.{index}", name, kind, text, required, description, choices, default))
    return fields


def edit_from(proposal: Proposal, form: Mapping[str, str]) -> dict[str, Any]:
    """The arguments that the reviewer changed, and no others."""
    edit, faults = {}, {}
    for field in fields_of(proposal, whole=True):
        text = form.get(field.key, field.text)
        # Without the script, an Enter that was meant to send the form ends up in the value.
        text = text.rstrip("\n") if field.is_one_line else text
        try:
            if text != field.text:
                edit[field.name] = _value(field, text)
        except ValueError as fault:
            faults[field.name] = f"{quote(field.name)} {fault}"
    if faults:
        raise FaultyEdit("; ".join(faults.values()), proposal, faults)
    return edit


def fields_at_fault(record: Record, edit: Mapping[str, Any]) -> list[str]:
    """The arguments of a refused edit that its contract refuses one by one. If there are none, any may be the cause."""

    def is_refused(name: str) -> bool:
        with suppress(ProposalError):
            edited(record, {name: edit[name]})
            return False
        return True

    return [name for name in edit if is_refused(name)] or list(edit)


def questions_of(proposal: Proposal) -> list[AskedQuestion]:
    if (proposal.call.name, proposal.missing) != ("AskUserQuestion", "answer"):
        return []
    asked = proposal.call.arg_list("questions") or [proposal.call.args]
    return [
        AskedQuestion(
            one["question"], [_option(option) for option in one.get("options", ())], bool(one.get("multiSelect"))
        )
        for one in asked
        if "question" in one
    ]


def answer_from(proposal: Proposal, form: Mapping[str, str]) -> dict[str, Any]:
    """The edit that answers the questions, if the form is theirs. An option comes as its number."""
    if "answering" not in form:
        return {}
    answers = []
    for number, question in enumerate(questions_of(proposal)):
        picked = {value for name, value in form.items() if name.split(".")[:2] == ["option", str(number)]}
        labels = [label for index, (label, _) in enumerate(question.options) if str(index) in picked]
        if not (answer := ", ".join(filter(None, [*labels, form.get(f"words.{number}", "").strip()]))):
            raise ProposalError(f"{quote(question.text)} has no answer yet; choose or write one")
        answers.append(answer)
    return {"answer": answers[0] if len(answers) == 1 else answers}


def _option(option: str | Mapping[str, str]) -> tuple[str, str]:
    return (option, "") if isinstance(option, str) else (option["label"], option.get("description", ""))


def _choices(view: View, value: Any) -> list[tuple[str, str]]:
    """The options, if the schema lists every value that it accepts."""
    if any(set(node.own_types()) - {"boolean", "null"} and not node.own_values() for node in view.nodes):
        return []
    values = view.values or ([True, False] if "boolean" in view.types else [])
    options = [option for option in (*values, value) if values and option is not None]
    labels = {json.dumps(option): option if option and type(option) is str else json_text(option) for option in options}
    return list(labels.items())


def _kind(view: View, value: Any, has_choices: bool) -> Kind:
    types = set(view.types) - {"null"} if value is None else {json_type(value)}
    if view.secret and not {"object", "array"} & set(view.types):
        return "secret"
    if has_choices:
        return "choice"
    if types and types <= {"integer", "number"}:
        return "number" if "number" in view.types or "integer" not in view.types else "integer"
    if "string" not in types:
        return "json"
    if "date" in view.all("format") and (not value or _is_date(value)):
        return "date"
    if shows(text := _OF_ORDINARY_TEXT.sub(" ", value or "")):
        return "text"
    # A text field would lose or hide the odd characters, so such a text is edited as a JSON string.
    joined = text.replace("\r\n", "")
    return "crlf" if shows(joined) and "\n" not in joined else "json"


def _is_date(text: str) -> bool:
    with suppress(ValueError):
        return date.fromisoformat(text).isoformat() == text
    return False


def _text(kind: Kind, value: Any) -> str:
    if value is None or kind == "too_long" or (kind == "secret" and value == MASK):
        return ""
    if kind in ("text", "crlf", "date"):
        return str(value).replace("\r\n", "\n")
    return json.dumps(value) if kind == "choice" else json_text(value)


def _value(field: Field, text: str) -> Any:
    if not text and not (field.required and field.kind == "text"):
        return None
    if field.kind == "integer" and not re.fullmatch("[+-]?[0-9]+", text.strip()):
        # 1.000 is one to some, and a thousand to others.
        raise ValueError(f"is {quote(text)}, which is not a whole number; write it with digits alone, as in 1250")
    if field.kind in ("integer", "number"):
        return _number(text.strip())
    if field.kind not in ("choice", "json"):
        return text.replace("\n", "\r\n") if field.kind == "crlf" else text
    try:
        return parse_json(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"is not valid JSON: {error}") from None


def _number(text: str) -> Any:
    """Read a number from a form.

    No comma is guessed at: 9,50 is nine and a half to some, and 1,000 a thousand to others.
    """
    if (parts := _NUMBER.fullmatch(text[:1000])) and (parts[2] or parts[3]):
        with suppress(ValueError):
            return parse_json(parts[1].strip("+") + (parts[2].lstrip("0") or "0") + text[parts.end(2) :])
    raise ValueError(f"is {quote(text)}, which is not a number; write it with a point and no commas, as in 1250.75")
