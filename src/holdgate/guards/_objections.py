"""What a guard may say against a call, and what that does to its decision."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from holdgate.core._decide import Decision, Verdict
from holdgate.core._errors import WiringError

A_GUARD = "a guard"
"""The source of a decision that a guard has made."""
PRINCIPAL = "principal"
ANYONE = "*"
"""In `needs`, the place that names no role. Any approver but the principal fills it, beside a place of their role."""


class Hold:
    """A guard's answer: the call must wait for a person. `needs` maps roles to how many of each must approve."""

    def __init__(self, reason: str, needs: Mapping[str, int] | None = None) -> None:
        self.reason = str(reason)
        self.needs = None if needs is None else checked_needs(needs)

    def __repr__(self) -> str:
        return f"Hold({self.reason!r}, needs={self.needs!r})"


class Deny:
    """A guard's answer: the call may not run, whoever approves it. The model is told the reason."""

    def __init__(self, reason: str) -> None:
        self.reason = str(reason)

    def __repr__(self) -> str:
        return f"Deny({self.reason!r})"


class Objection(NamedTuple):
    """One guard's answer to one call."""

    guard: str
    answer: Hold | Deny
    key: str
    """The same for as long as it is the same objection, so that one which an approver has seen can be told."""
    enforced: bool = True
    needs: Mapping[str, int] = {}
    """Who may lift it. If this is empty anyone may, the principal too."""
    in_code: bool = False
    """Its guard is described in no file."""

    @property
    def asks_for_votes(self) -> bool:
        """Whether the votes are all that it wants, so that it need not be shown before they answer it."""
        return isinstance(self.answer, Hold) and bool(self.answer.needs)

    @property
    def text(self) -> str:
        return f"{self.answer.reason} (guard {self.guard})"


def checked_needs(needs: Mapping[str, int]) -> dict[str, int]:
    usable = isinstance(needs, Mapping) and needs and all(isinstance(role, str) and role.strip() for role in needs)
    if not usable or any(type(count) is not int or not 1 <= count <= 100 for count in needs.values()):
        raise WiringError(f'needs is {needs!r}; map each role to a count from 1 to 100, as in {{"supervisor": 2}}')
    if needs.get(PRINCIPAL, 1) != 1:
        raise WiringError('a call has one principal, so needs can ask for at most {"principal": 1}')
    return dict(needs)


def needs_in_words(needs: Mapping[str, int]) -> str:
    def place(role: str, count: int) -> str:
        if role == ANYONE:
            return f"{'someone' if count == 1 else f'{count} people'} other than its principal"
        return "its principal" if role == PRINCIPAL else f"{count} × {role}"

    return " and ".join(place(*each) for each in needs.items())


def merged_needs(objections: Iterable[Objection]) -> dict[str, int]:
    """The largest count that any objection asks for each role."""
    merged: dict[str, int] = {}
    for objection in objections:
        for role, count in objection.needs.items():
            merged[role] = max(count, merged.get(role, 0))
    unnamed = merged.pop(ANYONE, 0) - sum(count for role, count in merged.items() if role != PRINCIPAL)
    return merged | {ANYONE: unnamed} if unnamed > 0 else merged


def with_objections(decision: Decision, objections: Sequence[Objection], mode: str) -> Decision:
    """The policy's decision under the objections that are enforced. It is never looser than it was."""
    if not objections or decision.verdict is Verdict.DENY:
        return decision
    denials = [objection for objection in objections if isinstance(objection.answer, Deny)]
    cause = "; ".join(objection.text for objection in denials or objections)
    guarded = decision._replace(
        reason=cause, cause=cause, rule=(denials or objections)[0].guard, source=A_GUARD, part=None
    )
    if denials:
        return guarded._replace(verdict=Verdict.DENY, effect="deny")
    if mode == "dontAsk":
        return guarded._replace(verdict=Verdict.DENY, effect="ask", reason=f"{cause}, and dontAsk mode asks nobody")
    if decision.verdict is Verdict.PROPOSE:
        guarded = guarded._replace(reason=f"{cause}; {decision.reason}")
    return guarded._replace(verdict=Verdict.PROPOSE, effect="ask")
