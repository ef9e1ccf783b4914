"""`Budget` and `Rate`: limits on a sum or a count, over a sliding window or for ever."""

import re
from collections.abc import Callable, Iterable
from decimal import Decimal, InvalidOperation
from fractions import Fraction
from functools import cached_property
from typing import Any

from holdgate.core._call import ToolCall
from holdgate.core._context import Context
from holdgate.core._errors import WiringError
from holdgate.core._json import digest
from holdgate.core._text import plural
from holdgate.guards._durations import Time, in_words, rounded_up, to_seconds
from holdgate.guards._guard import Approvers, Examination, Guard, Otherwise, denies
from holdgate.guards._guarded_call import GuardedCall, MissingInput, Setting, argument, as_key, items_of
from holdgate.guards._matching import Rules
from holdgate.guards._objections import Deny, Hold
from holdgate.ledger._records import Charge

ValueSource = str | Callable[[Context[Any], ToolCall], Any] | None
"""Where a key or an amount comes from."""

_MOST_DIGITS = 400
_TOO_LARGE = 10**_MOST_DIGITS


class Budget(Guard):
    """Objects when the sum of `amount`, or else the number of calls, would pass `limit`.

    Failed and undone calls do not count, and those in doubt do. The other arguments are as for `Guard`.

    Args:
        amount: `"args.NAME"`, or a function of `(ctx, call)`.
        per: The length of a sliding window. Without it, calls count for ever.
        key: What has a count of its own: `"thread"`, `"principal"`, `"args.NAME"` or a function of `(ctx, call)`.
            Without it, the whole gate shares one count.
    """

    _refundable, _unrecorded = True, ""

    def __init__(
        self,
        tools: Rules,
        limit: float | Decimal,
        *,
        amount: ValueSource = None,
        per: Time | None = None,
        key: ValueSource = None,
        otherwise: Otherwise = "deny",
        needs: Approvers = None,
        name: str | None = None,
        enforce: bool = True,
    ) -> None:
        self._declare(tools, name, enforce, otherwise, needs)
        if (most := _exact(limit)) is None:
            raise WiringError(f"{self.name}: the limit is {limit!r}; give a number that is 0 or more")
        self._limit, self._seconds = most, None if per is None else to_seconds(per, f"{self.name}: per")
        self._amount = _checked(amount, f"{self.name}: amount", ())
        self._by = _checked(key, f"{self.name}: key", ("thread", "principal"))
        # Neither the limit nor the guards' order is part of this, so the count survives a change of either.
        sources = [source if source is None or isinstance(source, str) else "function" for source in (amount, key)]
        self._identity: list[Any] = [self._refundable, sorted(self._tools.texts), self._seconds, *sources]
        if "function" in sources:
            self._identity.append(name or [getattr(source, "__name__", None) for source in (amount, key)])
        self._key = [self._identity, str(self._limit)]
        arguments = [text for text in sources if text and text.startswith("args.")]
        self._named = [(self._tools, [text.removeprefix("args.") for text in arguments])]

    async def _examine(self, case: GuardedCall) -> Examination:
        setting = case.setting
        whose, amount = await self._whose(case), await self._how_much(case)
        counter = digest([setting.gate, self._identity, whose])
        spent, *formerly = await setting.pace.block(self._spent, setting, whose)
        limit = self._limit - sum(formerly)
        charge = Charge(counter, self._seconds, amount, limit, self._refundable)
        left, earlier = limit - spent, case.assumed.get(counter)
        if earlier:
            left -= earlier
        remark = f"{_number(left)} of {self._terms} left"
        if (charge.amount or 0) <= left:
            return Examination(None, charge, remark)
        return Examination(await self._over(setting, charge, spent, earlier or Fraction()), charge, remark)

    def _spent(self, setting: Setting, whose: str | None) -> list[Fraction]:
        """What is spent under each of the gate's names."""
        return [setting.ledger().counters.spent(digest([gate, self._identity, whose])) for gate in setting.gates()]

    async def _over(
        self, setting: Setting, charge: Charge, spent: Fraction, earlier: Fraction = Fraction()
    ) -> Hold | Deny:
        """Say how the limit would be passed, and what could be done. `earlier` is the program's own share."""
        limit = self._limit if charge.limit is None else charge.limit
        amount, left = charge.amount or Fraction(), limit - spent - earlier
        fault = f"the limit of {self._terms} is used up"
        if self._amount is not None:
            fault = f"{_number(amount)} would pass the limit of {self._terms}, of which {_number(left)} is left"
        if earlier:
            fault += " after the calls sent before it"
        cure = "do not try again, and tell the user"
        if earlier and spent + amount <= limit:
            cure = "send fewer calls together"
        elif self._seconds is not None and denies(self):
            lacking = amount - left
            if wait := await setting.pace.block(
                lambda: setting.ledger().counters.seconds_until(charge.counter, lacking)
            ):
                cure = f"wait {in_words(rounded_up(wait))}"
            elif amount + earlier <= self._limit:
                cure = "try again later"
        return self._object(fault, cure)

    @cached_property
    def _terms(self) -> str:
        size = _number(self._limit) if self._amount else plural(int(self._limit), "call")
        whose = f" for each {self._by.removeprefix('args.')}" if isinstance(self._by, str) else ""
        return f"{size}{whose}" + (f" in {in_words(self._seconds)}" if self._seconds else "")

    async def _whose(self, case: GuardedCall) -> str | None:
        if self._by is None:
            return None
        if self._by in ("thread", "principal"):
            return case.thread() if self._by == "thread" else case.principal()
        if (value := await _value(self._by, case)) is None:
            raise self._missing_input(self._by, "key", "is missing, so the call cannot be counted", "give it")
        if isinstance(value, list) and isinstance(self._by, str):
            # Else ["a"] and ["a", "b"] would have counts of their own, and "a" could be spent again and again.
            keys = {as_key(item) for item in items_of(value)}
            if len(keys) != 1:
                raise self._missing_input(self._by, "key", "must hold exactly one value", "send a call for each")
            return keys.pop()
        return as_key(value)

    async def _how_much(self, case: GuardedCall) -> Fraction:
        if self._amount is None:
            return Fraction(1)
        total = Fraction()
        for item in items_of(await _value(self._amount, case)):
            if (part := _exact(item)) is None:
                fault = "is missing, negative or not a number"
                raise self._missing_input(self._amount, "amount", fault, "give a number that is 0 or more")
            total += part
        return total

    def _missing_input(self, source: ValueSource, role: str, fault: str, cure: str) -> MissingInput:
        """The error for a call whose amount or key cannot be used.

        A model can mend an argument, but not what a function returns.
        """
        if isinstance(source, str):
            return MissingInput(f"`{source.removeprefix('args.')}` {fault}; {cure}")
        return MissingInput(f"the call's {role} {fault}; tell the user")


class Rate(Budget):
    """Objects when more than `limit` calls would start within `per`, failed ones included. The rest is as `Budget`."""

    _refundable = False

    def __init__(
        self,
        tools: Rules,
        limit: int,
        *,
        per: Time,
        key: ValueSource = None,
        otherwise: Otherwise = "deny",
        needs: Approvers = None,
        name: str | None = None,
        enforce: bool = True,
    ) -> None:
        per = to_seconds(per, f"{name or 'Rate'}: per")
        super().__init__(tools, limit, per=per, key=key, otherwise=otherwise, needs=needs, name=name, enforce=enforce)


def check_counters(guards: Iterable[Guard]) -> None:
    """Refuse budgets whose counters could not be told apart.

    A counter is found again by what its budget declares, which does not tell one nameless function from another.
    """
    functions: dict[str, tuple[ValueSource, ValueSource]] = {}
    for guard in guards:
        if isinstance(guard, Budget):
            own = guard._amount, guard._by
            if functions.setdefault(digest(guard._identity), own) != own:
                raise WiringError(f"{guard.name}: two budgets differ only in their functions; give each its own name=")


def _checked(source: ValueSource, role: str, words: tuple[str, ...]) -> ValueSource:
    if (
        source is None
        or callable(source)
        or source in words
        or (isinstance(source, str) and re.match(r"args\..", source))
    ):
        return source
    choices = ", ".join(f'"{word}"' for word in (*words, "args.NAME"))
    raise WiringError(f"{role} is {source!r}; give {choices} or a function of (ctx, call)")


async def _value(source: str | Callable[..., Any], case: GuardedCall) -> Any:
    return await case.ask(source) if callable(source) else argument(case.filled_args, source.removeprefix("args."))


def _exact(value: object) -> Fraction | None:
    """A finite number from 0, as it was written: 0.1 is one tenth. None for anything else."""
    if isinstance(value, int | Fraction) and not isinstance(value, bool):
        return Fraction(value) if 0 <= value < _TOO_LARGE else None
    if not isinstance(value, float | Decimal | str) or len(text := str(value)) > _MOST_DIGITS:
        return None
    try:
        number = Decimal(text)
    except InvalidOperation:
        return None
    return Fraction(number) if number.is_finite() and number >= 0 and abs(number.adjusted()) < _MOST_DIGITS else None


def _number(value: Fraction) -> str:
    """An amount in words. What is left of a limit that was passed is 0."""
    top, bottom = max(value.numerator, 0), value.denominator
    return f"{top:,}" if bottom == 1 else f"{Decimal(top) / bottom:,f}"
