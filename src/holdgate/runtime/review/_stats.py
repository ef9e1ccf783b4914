"""What people are asked about: how often, what they answer, and how long a call waits for that."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

from holdgate.core._result import Status
from holdgate.guards._objections import A_GUARD
from holdgate.ledger._records import Record

_MOST_RULES = 3


@dataclass
class Holds:
    """The calls of one tool that were held for one cause: a `guard`, a `rule`, or else their tier and the mode."""

    tool: str
    guard: str | None
    rule: str | None
    tier: str | None
    held: int = 0
    approved: int = 0
    edited: int = 0
    """Of those that were approved."""
    declined: int = 0
    """Rejected, redirected or withdrawn."""
    expired: int = 0
    waiting: int = 0
    longest_wait: float | None = None
    _waits: Counter[float] = field(default_factory=Counter, repr=False)
    _rules: set[str | None] = field(default_factory=set, repr=False)

    @property
    def median_wait(self) -> float | None:
        """The median of the seconds until people decided, to two digits."""
        waits = sorted(self._waits)
        so_far = zip(waits, accumulate(self._waits[wait] for wait in waits), strict=True)
        return next((wait for wait, count in so_far if 2 * count >= self._waits.total()), None)

    @property
    def suggested_rules(self) -> list[str]:
        """Allow rules that would have spared these questions, if each was answered with a plain yes."""
        is_routine = self.approved and not (self.edited or self.declined or self.expired)
        rules = sorted(filter(None, self._rules))
        return rules if is_routine and len(rules) == len(self._rules) <= _MOST_RULES else []

    def to_dict(self) -> dict[str, Any]:
        counts = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        return {**counts, "median_wait": self.median_wait, "suggested_rules": self.suggested_rules}

    def _add(self, record: Record) -> None:
        self.held += 1
        if record.status is Status.HELD:
            self.waiting += 1
            return
        if record.status is Status.EXPIRED:
            self.expired += 1
            return
        was_declined = record.status in (Status.REJECTED, Status.REDIRECTED)
        self.declined += was_declined
        self.approved += not was_declined
        self.edited += not was_declined and record.is_edited
        if len(self._rules) <= _MOST_RULES and not record.request.get("forgotten"):
            self._rules.add(record.request.get("suggested_rule"))
        wait = max(record.ending.get("decided_at", record.updated_at) - record.created_at, 0)
        self._waits[float(f"{wait:.2g}")] += 1
        self.longest_wait = max(self.longest_wait or 0, wait)


def holds_of(proposals: Iterable[Record]) -> list[Holds]:
    """Group proposals by tool and cause, the largest group first."""
    groups: dict[tuple[str, str | None, str | None, str | None], Holds] = {}
    for record in proposals:
        made = record.request["decision"]
        guard, rule = (made["rule"], None) if made["source"] == A_GUARD else (None, made["rule"])
        key = record.tool, guard, rule, None if made["rule"] else made["tier"]
        (groups.get(key) or groups.setdefault(key, Holds(*key)))._add(record)
    return sorted(groups.values(), key=lambda group: -group.held)
