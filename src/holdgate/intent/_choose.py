"""From the facts of a request to one capability and its arguments. A fact that nothing accounts for refuses."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from holdgate.core._text import listing, quote
from holdgate.core._tiers import Tier
from holdgate.intent._argv import missing
from holdgate.intent._facts import FactCondition, Facts
from holdgate.intent._grammar import UNKNOWN, ParsedRequest
from holdgate.intent._profile import CODES, Operation, Profile, Refusal, Roles


class _Candidate(NamedTuple):
    operation: Operation
    args: Facts
    left: list[str]
    """The facts that the operation cannot express."""
    role_fault: Refusal | None

    @property
    def whole(self) -> bool:
        return not (self.left or self.role_fault or any(missing(self.operation, self.args)))


def choose(profile: Profile, reading: ParsedRequest) -> tuple[Operation, Facts]:
    """The operation that a request names, with its arguments. Raises `Refusal`."""
    facts = reading.facts
    named: dict[Operation, set[str]] = {}
    triggers = sorted(trigger for name in facts for trigger in profile.triggers.get(name, ()))
    for _, condition, operation in triggers:
        if condition.holds(facts):
            named.setdefault(operation, set()).update(name for name in condition.used if not facts[name])
    if changes := [operation for operation in named if operation.tier is not Tier.READ_ONLY]:
        return min(changes, key=lambda change: _first_named(reading, named[change])), {}
    if not named:
        raise _unrecognised(profile, reading)
    # A weak word may be passed over, unless it helps to name an operation.
    naming = set().union(*named.values())
    fits = []
    for operation, words in named.items():
        fits.append(_fit(profile, operation, reading, words | (profile.weak - naming)))
        if fits[-1].whole:
            break
    fit = min(fits, key=lambda fit: (not fit.whole, len(naming.intersection(fit.left)), len(fit.left)))
    declared = dict(_declared(profile, fit.operation, reading))
    # A fact that a declared refusal speaks for is not also reported as one that cannot be expressed.
    spoken = set().union(*(condition.names for condition in declared))
    fit = fit._replace(left=[name for name in fit.left if name not in spoken])
    if faults := [*declared.values(), *_faults(fit, named, reading)]:
        raise min(faults, key=lambda fault: CODES.index(fault.code))
    return fit.operation, fit.args


def _first_named(reading: ParsedRequest, words: set[str]) -> tuple[int, int]:
    return min((reading.spans[word][0][0] for word in words), default=0), -len(words)


def _fit(profile: Profile, operation: Operation, reading: ParsedRequest, accounted: set[str]) -> _Candidate:
    facts, role_fault = reading.facts, None
    if profile.roles and profile.roles.of in facts:
        try:
            facts = _with_roles(profile.roles, operation, reading)
        except Refusal as refusal:
            role_fault = refusal
    for rewrite in operation.means:
        if rewrite.condition.holds(facts):
            facts = rewrite.apply(facts)
    args: Facts = {}
    left = []
    for name, values in facts.items():
        if (argument := operation.args.get(name)) is None:
            if name not in accounted and name not in operation.allows:
                left.append(name)
            continue
        args[name] = values if argument.many or len(values) < 2 else list(dict.fromkeys(values))
        if len(args[name]) == 2 and argument.then and argument.then in operation.args and argument.then not in facts:
            args[argument.then] = [args[name].pop()]
        if len(args[name]) > 1 and not argument.many:
            left.append(name)
    return _Candidate(operation, args, left, role_fault)


def _faults(fit: _Candidate, named: dict[Operation, set[str]], reading: ParsedRequest) -> Iterator[Refusal]:
    operation = fit.operation
    if rivals := [other.id for other, words in named.items() if not words.isdisjoint(fit.left)]:
        both = f"{operation.id} and {rivals[0]}"
        yield Refusal("ambiguous_request", f"the request names both {both}; ask for one at a time, {operation.hint}")
    if fit.role_fault:
        yield fit.role_fault
    else:
        yield from missing(operation, fit.args)
    for why in _unsupported(fit, reading):
        yield Refusal("unsupported_argument", f"{operation.id} {why}")


def _unsupported(fit: _Candidate, reading: ParsedRequest) -> Iterator[str]:
    hint = fit.operation.hint
    if UNKNOWN in fit.left:
        words = listing(map(quote, reading.facts[UNKNOWN]), 5)
        yield f"does not understand {words}; reword the request, and put any name or text in quotes; {hint}"
    for name in fit.left:
        if name in fit.args:
            yield f"takes one {name}, not {' and '.join(map(quote, fit.args[name][:2]))}; ask for one at a time"
        elif name != UNKNOWN:
            yield f"cannot express {quote(reading.wording(name))}; leave it out, {hint}"


def _declared(
    profile: Profile, operation: Operation | None, reading: ParsedRequest
) -> Iterator[tuple[FactCondition, Refusal]]:
    """The profile's refusals that rest on words. Those that rest on arguments alone are the policy's."""
    for rule in profile.rules:
        if rule.capabilities is None or (operation and operation.id in rule.capabilities):
            for condition in rule.when:
                if condition.holds(reading.facts) and not condition.names <= profile.args.keys():
                    yield condition, Refusal(rule.code, rule.say)


def _unrecognised(profile: Profile, reading: ParsedRequest) -> Refusal:
    for _, refusal in _declared(profile, None, reading):
        if refusal.status != "blocked":  # It says more than the general advice does.
            return Refusal("unrecognised_request", refusal.explanation)
    reads = [operation for operation in profile.operations.values() if operation.tier is Tier.READ_ONLY]
    hint = f"{reads[0].hint}, or see --list-capabilities" if reads and reads[0].examples else "see --list-capabilities"
    return Refusal("unrecognised_request", f"no known {profile.name} operation was named; name one, {hint}")


def _with_roles(roles: Roles, operation: Operation, reading: ParsedRequest) -> Facts:
    """Turn the values of `roles.of` into the roles that the operation takes."""
    facts, values, main, other = reading.facts, reading.facts[roles.of], roles.main, roles.other
    signals = [_signals(roles, reading, place) for place in reading.places.get(roles.of, ())]
    if len(signals) != len(values):
        return facts
    if main not in operation.args:
        # It takes a value of no role, so only a flag for the other role contradicts it.
        if roles.of in operation.args and any(found.get("flag") == other for found in signals):
            needed = any(roles.of in names for names in operation.required) and len(values) == 1
            code = "missing_argument" if needed else "unsupported_argument"
            raise Refusal(code, f"{operation.id} takes no {other}; name the file alone, {operation.hint}")
        return facts
    if len(values) > 2:
        raise Refusal("unsupported_argument", f"{operation.id} takes two files at most; leave out {quote(values[-1])}")
    claims = [next((found[kind] for kind in roles.priority if kind in found), None) for found in signals]
    if len(values) == 2 and claims[0] == claims[1]:
        why = f"both are marked as {claims[0]}" if claims[0] else "the order of the two is never used"
        raise Refusal(
            "ambiguous_artifact_roles",
            f"the roles of {quote(values[0])} and {quote(values[1])} are unclear, and {why}; "
            f'mark them: "{main} FILE {other} FILE"',
        )
    first_is_other = claims[0] == other or claims[1:] == [main]
    rest = {name: given for name, given in facts.items() if name != roles.of}
    order = (other, main) if first_is_other else (main, other)
    return rest | {role: [value] for role, value in zip(order, values, strict=False)}


def _signals(roles: Roles, reading: ParsedRequest, place: int) -> dict[str, str]:
    """The role that each kind of signal claims for the value at token `place`."""
    token = reading.tokens[place]
    before = reading.tokens[place - 1].word if place and token.mark in ("", ":") else ""
    found = {kind: roles.signals[kind][before] for kind in ("flag", "word") if before in roles.signals[kind]}
    stem = re.split(r"[/\\]", token.text)[-1].rsplit(".", 1)[0].casefold()
    named = {roles.signals["name"][piece] for piece in re.split(r"[-_ ]", stem) if piece in roles.signals["name"]}
    return found | {"name": named.pop()} if len(named) == 1 else found
