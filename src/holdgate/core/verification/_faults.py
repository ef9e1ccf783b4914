"""Finding out why a schema refuses a value, within a budget of work, and wording that so that a model can mend it.

The validator says yes or no quickly. Its own list of errors has no bound: it holds every wrong item, and every way
through a recursive union. So the search enters only what is refused, visits each place once for each part of the
schema, and asks the validator for errors only about keywords that look at one value.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

from holdgate.core._json import EMPTY, to_text
from holdgate.core._limits import Scan
from holdgate.core._text import dotted, listing, nearest, nearest_cost, shorten, visible
from holdgate.core.contracts._schema import NOT_BLANK, Node, Schema, View
from holdgate.core.contracts._secrets import MASK, find_secrets, masked

_MOST_FAULTS = 50

# Entering an object or an array has the validator read it again, so that costs more in a large call.
_BYTES_PER_STEP = 20_000
# A pattern with look-around backtracks up to a limit, and reaching it takes as long as this many steps.
_PATTERN_GAVE_UP = 10_000

# The keywords that the search does not follow. One of them is to blame when nothing else is.
_OPAQUE = ("contains", "unevaluatedItems", "unevaluatedProperties")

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

Place = tuple[str | int, ...]


class Breach(NamedTuple):
    """A keyword that the value at `place` breaks. The keyword is empty if the search could not tell which."""

    place: Place
    keyword: str = ""
    details: Mapping[str, Any] = EMPTY
    message: str = ""
    inner: tuple["Breach", ...] = ()
    """For a union, the breaches of the branch that the model evidently meant."""

    @property
    def allowed(self) -> list[Any]:
        """The values that a broken `enum` or `const` lists."""
        return [self.details["expected_value"]] if self.keyword == "const" else list(self.details.get("options", ()))


def schema_faults(schema: Schema, args: Mapping[str, Any], scan: Scan, size: int) -> list[str]:
    """The faults of one call's arguments, which take `size` bytes. A flood is cut short, since nobody reads it."""
    if not scan.afford(1):
        return [_UNEXPLAINED]
    breaches = [Breach((name,), "undeclared") for name in islice(schema.undeclared(args), _MOST_FAULTS + 1)]
    if not schema.validator.is_valid(args):
        breaches += islice(_leaves(_BreachSearch(scan, size).find(schema.root, args)), _MOST_FAULTS + 1)
    wording = _Wording(schema, masked(args, find_secrets(schema, args)), scan)
    undeclared = {breach.place for breach in breaches if breach.keyword == "undeclared"}
    breaches = [breach for breach in breaches if breach.keyword != "unknown" or breach.place not in undeclared]
    faults = list(dict.fromkeys(map(wording.of, breaches[:_MOST_FAULTS])))
    if len(breaches) > _MOST_FAULTS:
        faults.append("there are more faults than these")
    return faults or [_UNEXPLAINED]


def _leaves(breaches: Iterable[Breach]) -> Iterator[Breach]:
    for breach in breaches:
        yield from _leaves(breach.inner) if breach.inner else [breach]


class _BreachSearch:
    """The search in one call's arguments, which take `size` bytes. It spends the program's `scan.effort`."""

    def __init__(self, scan: Scan, size: int) -> None:
        self._scan = scan
        self._container_cost = 1 + size // _BYTES_PER_STEP
        self._found: dict[tuple[str, Place], tuple[Breach, ...]] = {}

    def find(self, node: Node, value: Any, place: Place = ()) -> tuple[Breach, ...]:
        """Why `node` refuses `value`. There is always at least one breach."""
        key = node.pointer, place
        if key not in self._found:
            self._found[key] = (Breach(place),)  # References may form a ring.
            if self._scan.afford(self._container_cost if isinstance(value, dict | list) else 1):
                blamed = next((keyword for keyword in _OPAQUE if node.get(keyword) is not None), "")
                # Two parts of a schema can lead to the very same breach.
                breaches = islice(self._breaches(node, value, place), _MOST_FAULTS + 1)
                found = tuple({id(breach): breach for breach in breaches}.values())
                self._found[key] = found or (Breach(place, blamed),)
        return self._found[key]

    def _breaches(self, node: Node, value: Any, place: Place) -> Iterator[Breach]:
        if node.body is False:
            yield Breach(place, "false")
            return
        if isinstance(value, dict | list) and node.refuses_type(value):
            yield Breach(place, "type")
            return
        for error in node.schema.assertions(node).iter_errors(value):
            if error.kind.name == "pattern" and "pattern" not in error.kind.as_dict():
                self._scan.afford(_PATTERN_GAVE_UP)
            yield Breach(place, error.kind.name, dict(error.kind.as_dict()), error.message)
        if isinstance(value, dict | list):
            yield from self._in_members(node, value, place)
        for other in node.conjuncts() + _conditional(node, value):
            if not other.accepts(value):
                yield from self.find(other, value, place)
        for keyword in ("anyOf", "oneOf"):
            if branches := node.each(keyword):
                yield from self._in_union(keyword, branches, value, place)
        if node.get("not") is not None and node.at("not").accepts(value):
            yield Breach(place, "not")

    def _in_members(self, node: Node, value: Any, place: Place) -> Iterator[Breach]:
        for key, child in node.suspect_members(value):
            if child.body is False and child.pointer == f"{node.pointer}/additionalProperties":
                yield Breach((*place, key), "unknown")
            elif not child.accepts(value[key]):
                yield from self.find(child, value[key], (*place, key))
        if isinstance(value, list):
            return
        if node.get("propertyNames") is not None:
            names = node.at("propertyNames")
            yield from (Breach((*place, key), "propertyNames") for key in value if not names.accepts(key))
        if (rest := node.get("unevaluatedProperties", True)) is not True:
            view, unevaluated = View(node), node.at("unevaluatedProperties")
            for key in value:
                if not any(part.children(key) for part in view.nodes) and not unevaluated.accepts(value[key]):
                    there = (*place, key)
                    yield from (
                        [Breach(there, "unknown")] if rest is False else self.find(unevaluated, value[key], there)
                    )

    def _in_union(self, keyword: str, branches: list[Node], value: Any, place: Place) -> Iterator[Breach]:
        accepting = [branch for branch in branches if branch.accepts(value)]
        if len(accepting) > 1 and keyword == "oneOf":
            yield Breach(place, "ambiguous")
        if accepting:
            return
        fitting = [
            breaches
            for breaches in (self.find(branch, value, place) for branch in branches)
            if not any(breach.keyword == "type" and breach.place == place for breach in breaches)
        ]
        meant = len(fitting) == 1 or (fitting and isinstance(value, dict | list))
        yield Breach(place, keyword, inner=min(fitting, key=_distance) if meant else ())


def _distance(breaches: tuple[Breach, ...]) -> int:
    """How far a value is from a branch of a union.

    A wrong tag tells against a branch more than any other fault does, and so does knowing nothing of it.
    """
    return sum(10 if len(breach.allowed) == 1 or not breach.keyword else 1 for breach in breaches)


def _conditional(node: Node, value: Any) -> list[Node]:
    """The schemas that hold here because of what the value is."""
    nodes = []
    if node.get("if") is not None:
        outcome = "then" if node.at("if").accepts(value) else "else"
        if node.get(outcome) is not None:
            nodes.append(node.at(outcome))
    for keyword in ("dependentSchemas", "dependencies") if isinstance(value, dict) else ():
        needs = node.get(keyword, {})
        nodes += [node.at(keyword, name) for name in needs if name in value and not isinstance(needs[name], list)]
    return nodes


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
