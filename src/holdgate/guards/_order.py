"""`After` and `NotAfter`: calls that must, or must not, come after others in their thread."""

from collections.abc import Iterable

from holdgate.core._json import digest
from holdgate.guards._durations import Time, in_words, to_seconds
from holdgate.guards._guard import Approvers, Examination, Guard, Moment, Otherwise
from holdgate.guards._guarded_call import GuardedCall, argument, as_key
from holdgate.guards._matching import Matcher, Rules, texts_of
from holdgate.ledger._records import Charge

_ANY, _UNKNOWN = "any", "unknown"
"""In place of the values for `same`: every earlier call, and those that left one out."""


class _Order(Guard):
    _narrow: bool
    _unrecorded = ""

    def __init__(
        self,
        tools: Rules,
        earlier: Rules,
        *,
        same: str | Iterable[str] = (),
        within: Time | None = None,
        otherwise: Otherwise = "deny",
        needs: Approvers = None,
        name: str | None = None,
        enforce: bool = True,
    ) -> None:
        self._declare(tools, name, enforce, otherwise, needs)
        self._earlier = Matcher(earlier, narrow=self._narrow)
        self._same = sorted(texts_of(same, "argument's name", optional=True))
        self._seconds = None if within is None else to_seconds(within, f"{self.name}: within")
        # It names the counters too.
        self._key = [self._narrow, sorted(self._earlier.texts), self._same, self._seconds]
        self._named, self._earlier_rules = [(self._tools, self._same), (self._earlier, self._same)], self._earlier.texts

    def _values(self, case: GuardedCall) -> list[str | None]:
        values = (argument(case.call.args, name) for name in self._same)
        return [None if value is None else as_key(value) for value in values]

    def _counter(self, case: GuardedCall, values: object, gate: str | None = None) -> str:
        return digest([gate or case.setting.gate, self._key, case.thread(), values])

    def _is_earlier(self, case: GuardedCall) -> bool:
        return case.setting.thread is not None and case.matches(self._earlier)

    async def _has_happened(self, case: GuardedCall, *values: object) -> bool:
        def is_recorded() -> bool:
            counters = [self._counter(case, each, gate) for gate in case.setting.gates() for each in values]
            return bool(case.setting.ledger().counters.present(counters))

        is_assumed = any(self._counter(case, each) in case.assumed for each in values)
        return is_assumed or await case.setting.pace.block(is_recorded)

    def _which(self) -> tuple[str, str]:
        """The earlier calls in words, and what narrows them."""
        same = f" with the same {' and '.join(self._same)}" if self._same else ""
        when = f" in the last {in_words(self._seconds)}" if self._seconds else ""
        return " or ".join(self._earlier.texts), f"in this thread{same}{when}"


class After(_Order):
    """Objects unless the thread has an applied call that matches `earlier`, with the same values for `same`.

    `earlier` matches narrowly, as an allow rule does, and only a lone command. A call that was undone, or is older than
    `within`, does not count. The other arguments are as for `Guard`.
    """

    _narrow = True

    async def _examine(self, case: GuardedCall) -> Examination:
        if await self._has_happened(case, self._values(case)):
            return Examination()
        earlier, which = self._which()
        return Examination(self._object(f"{earlier} has not succeeded {which}", f"run {earlier} first"))

    def _count(self, case: GuardedCall, moment: Moment) -> Iterable[Charge]:
        if moment in ("held", "applied") and self._is_earlier(case):
            counter = self._counter(case, self._values(case))
            yield Charge(counter, self._seconds, refundable=True, prunable=self._seconds is None)


class NotAfter(_Order):
    """Objects if a call that matches `earlier` has started in the thread, even one that failed or was undone.

    `earlier` matches widely, as a deny rule does. An argument of `same` that either call leaves out may have any
    value, since the tool fills in a default. The rest is as for `After`.
    """

    _narrow = False

    async def _examine(self, case: GuardedCall) -> Examination:
        values = self._values(case)
        alike = [_ANY] if None in values else [values, _UNKNOWN] if values else [values]
        if not await self._has_happened(case, *alike):
            return Examination()
        earlier, which = self._which()
        return Examination(self._object(f"it comes after {earlier} {which}", "go on without it, and tell the user"))

    def _count(self, case: GuardedCall, moment: Moment) -> Iterable[Charge]:
        if moment == "started" and self._is_earlier(case):
            values = self._values(case)
            for each in [_UNKNOWN if None in values else values, _ANY] if values else [values]:
                yield Charge(self._counter(case, each), self._seconds)
