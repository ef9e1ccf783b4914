"""Wording a schema's refusals so that a model can mend them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from holdgate.core._json import to_text
from holdgate.core._limits import Scan
from holdgate.core._text import dotted, listing, nearest, nearest_cost, shorten, visible
from holdgate.core.contracts._schema import NOT_BLANK, Schema, View
from holdgate.core.contracts._secrets import MASK, find_secrets, masked
from holdgate.core.verification._fault_search import MOST_FAULTS, Breach, BreachSearch, Place

_NOUNS = {"integer": "an integer", "object": "an object", "array": "an array", "null": "null"}
_FORMATS = {"date": "a date such as 2026-08-21", "date-time": "a time such as 2026-08-21T09:30:00Z"}
_PLAIN_COMPLAINTS = {
    "": "does not match its schema",
    "false": "is not allowed; remove it",
    "ambiguous": "fits more than one of the forms that its schema allows, and must fit exactly one",
    "propertyNames": "has a name that its schema does not allow",
    "uniqueItems": "has items that are equal; send each only once",
}
_UNEXPLAINED = "the arguments do not match the schema"


def schema_faults(schema: Schema, args: Mapping[str, Any], scan: Scan, size: int) -> list[str]:
    """The faults of one call's arguments, which take `size` bytes. A flood is cut short, since nobody reads it."""
    if not scan.afford(1):
        return [_UNEXPLAINED]
    breaches = [Breach((name,), "undeclared") for name in islice(schema.undeclared(args), MOST_FAULTS + 1)]
    if not schema.validator.is_valid(args):
        breaches += islice(_leaves(BreachSearch(scan, size).find(schema.root, args)), MOST_FAULTS + 1)
    wording = _Wording(schema, masked(args, find_secrets(schema, args)), scan)
    undeclared = {breach.place for breach in breaches if breach.keyword == "undeclared"}
    breaches = [breach for breach in breaches if breach.keyword != "unknown" or breach.place not in undeclared]
    faults = list(dict.fromkeys(map(wording.of, breaches[:MOST_FAULTS])))
    if len(breaches) > MOST_FAULTS:
        faults.append("there are more faults than these")
    return faults or [_UNEXPLAINED]


def _leaves(breaches: Iterable[Breach]) -> Iterator[Breach]:
    for breach in breaches:
        yield from _leaves(breach.inner) if breach.inner else [breach]


class _Wording:
    def __init__(self, schema: Schema, shown: Any, scan: Scan) -> None:
        self.schema = schema
        self.shown = shown
        self.scan = scan

    def of(self, breach: Breach) -> str:
        place, keyword = breach.place, breach.keyword
        self.scan.afford(1 + len(place) // 8)
        if keyword == "required":
            return f"the required argument {dotted([*place, breach.details['property']])} is missing"
        if keyword == "undeclared":
            return self._unknown(place, self.schema.names)
        if keyword == "unknown":
            return self._unknown(place, self._find(place[:-1])[0].properties)
        if not place and not keyword:
            return _UNEXPLAINED
        subject = dotted(place) if place else "the arguments"
        return f"{subject} {_PLAIN_COMPLAINTS.get(keyword) or self._complaint(breach, *self._find(place))}"

    def _find(self, place: Place) -> tuple[View, Any]:
        view, value = self.schema.view, self.shown
        for key in place:
            view, value = view.child(key), value if value == MASK else value[key]
        return view, value

    def _nearest(self, word: str, known: Sequence[str]) -> str | None:
        return nearest(word, known) if self.scan.afford(nearest_cost(known)) else None

    def _unknown(self, place: Place, known: Sequence[str]) -> str:
        if near := self._nearest(str(place[-1]), known):
            return f"unknown argument {dotted(place)}; did you mean {near!r}?"
        others = f"the arguments are {listing(known)}" if known else "there are no arguments"
        return f"unknown argument {dotted(place)}; remove it ({others})"

    def _complaint(self, breach: Breach, view: View, value: Any) -> str:
        keyword, text = breach.keyword, to_text(value)
        given, union = visible(shorten(text)), keyword in ("anyOf", "oneOf")
        if breach.details.get("pattern") == NOT_BLANK:
            return "may not be blank"
        if (union or keyword in ("enum", "const")) and view.values and not view.all("format"):
            # A value that another branch lists is wrong for the branch that the other arguments chose.
            values = (breach.allowed if value in view.values else None) or view.values
            words = [word for word in values if isinstance(word, str) and word != value]
            near = isinstance(value, str) and self._nearest(value, words)
            self.scan.afford(len(values) // 10)
            choices = listing(map(to_text, values), limit=100)
            return f"must be one of {choices}, not {given}" + (f"; did you mean {near!r}?" if near else "")
        if keyword in ("format", "anyOf") and isinstance(value, str) and (formats := view.all("format")):
            return f"must be {' or '.join(_FORMATS.get(name, f'a valid {name}') for name in formats)}, not {given}"
        if keyword == "type" or (union and view.types):
            return f"must be {' or '.join(_NOUNS.get(name, f'a {name}') for name in view.types)}, not {given}"
        message = breach.message
        if MASK in text or not message:
            return f"breaks its schema's {keyword!r} rule"
        return "is refused: " + visible(message if len(message) <= 240 else f"{message[:80]} … {message[-150:]}")
