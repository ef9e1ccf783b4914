"""`Guard`, and what each kind of guard supplies.

A kind of guard is a subclass. It overrides `_examine` to judge the calls that its rules match. If it depends on earlier
calls, it also overrides `_count` to have them counted. Once `__init__.py` exports it, it is a `kind` of `[[guards]]`
too; a keyword that no other kind has also goes into `config/_keys.py`.
"""

import logging
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from fractions import Fraction
from typing import Any, Literal, NamedTuple

from holdgate.core._call import ToolCall
from holdgate.core._context import Context
from holdgate.core._decide import Subject
from holdgate.core._errors import LedgerError, StateMissing, WiringError
from holdgate.core._json import digest
from holdgate.core._text import visible
from holdgate.guards._guarded_call import GuardedCall, MissingInput, Setting
from holdgate.guards._matching import Matcher, Rules
from holdgate.guards._objections import ANYONE, PRINCIPAL, Deny, Hold, Objection, checked_needs
from holdgate.ledger._records import Charge, OverLimit

Otherwise = Literal["hold", "deny"]
Approvers = Mapping[str, int] | None
Moment = Literal["held", "started", "applied"]
"""When a call is counted. A held one counts only for the later calls of its program that are held too."""


class Examination(NamedTuple):
    """What one guard makes of one call."""

    answer: Hold | Deny | None = None
    charge: Charge | None = None
    """What the call adds to the guard's counter when it starts."""
    remark: str = ""
    """For `holdgate check`."""


class Guard:
    """Asks `fn(ctx, call)`, sync or async, about each call that `tools` matches. It returns `Hold`, `Deny` or None.

    Args:
        tools: One rule or a list, in the syntax of permission rules. They match widely, as deny rules do.
        needs: Who may lift its holds, as counts by role. By default anyone but the call's principal.
        name: What refusals, cards and the audit trail call it.
        enforce: With False, it only records what it would have done.
    """

    _otherwise: Otherwise = "deny"
    _reads_prompts = _in_file = False
    _asks_the_principal = False
    """Its hold asks whether the principal meant the call, so they may lift it themselves."""
    _key: Any = None
    """What tells its objection from any other, if it has only one. Otherwise each reason is another objection."""
    _unrecorded = "it is written in Python, and may look at a state that has passed"
    """What it judges by that the ledger does not keep, if anything."""
    _earlier_rules: Sequence[str] = ()
    """The earlier calls that it judges by, if they could be reads."""

    def __init__(
        self,
        tools: Rules,
        fn: Callable[[Context[Any], ToolCall], Any],
        *,
        needs: Approvers = None,
        name: str | None = None,
        enforce: bool = True,
    ) -> None:
        if not callable(fn):
            raise WiringError(f"{fn!r} is not a guard's function; give one of (ctx, call)")
        own_name = getattr(fn, "__name__", "")
        self._declare(tools, name or (own_name if own_name.isidentifier() else None), enforce)
        self._function, self._needs = fn, None if needs is None else checked_needs(needs)

    def __repr__(self) -> str:
        return f"<guard {self.name}>"

    def _declare(
        self, tools: Rules, name: str | None, enforce: bool, otherwise: Otherwise = "deny", needs: Approvers = None
    ) -> None:
        if otherwise not in ("hold", "deny"):
            raise WiringError(f'otherwise is {otherwise!r}; write "hold" or "deny"')
        self._tools, self._otherwise = Matcher(tools), otherwise
        self._named: list[tuple[Matcher, Iterable[str]]] = [(self._tools, ())]
        """The tools that it names, each with the arguments that it expects of them."""
        self.name = visible(str(name or f"{type(self).__name__}({', '.join(self._tools.texts)})"))
        self.enforce, self._needs = bool(enforce), None if needs is None else checked_needs(needs)
        if needs and otherwise == "deny":
            raise WiringError(f'{self.name}: needs says who may lift a hold, and it denies; add otherwise="hold"')

    def _object(self, fault: str, cure: str) -> Hold | Deny:
        """Word an objection. A reviewer is told what is wrong. A model that is refused is also told what to do next."""
        return Hold(fault) if self._otherwise == "hold" else Deny(f"{fault}; {cure}")

    async def _examine(self, case: GuardedCall) -> Examination:
        answer = await case.ask(self._function)
        if answer is not None and not isinstance(answer, Hold | Deny):
            raise TypeError(f"it returned {answer!r}, and must return Hold(reason), Deny(reason) or None")
        return Examination(answer)

    async def _over(self, setting: Setting, charge: Charge, spent: Fraction) -> Hold | Deny:
        """The objection to a charge that would pass its limit. Only a kind whose charges have limits supplies it."""
        raise NotImplementedError

    def _count(self, case: GuardedCall, moment: Moment) -> Iterable[Charge]:
        """What any call, whether or not `tools` matches it, adds to this guard's counters at this moment."""
        return ()


async def examine(guard: Guard, case: GuardedCall) -> Examination:
    """One guard's say on a call. A guard that cannot judge denies."""
    try:
        if not case.matches(guard._tools):
            return Examination()
        found = await guard._examine(case)
        if isinstance(found.answer, Hold) and PRINCIPAL in (found.answer.needs or guard._needs or ()):
            case.principal()  # Without one, nobody could ever approve the call.
    except MissingInput as error:
        return Examination(Deny(str(error)))
    except (LedgerError, StateMissing):
        raise  # The call does not run, and its result gives the true cause.
    except Exception:
        logging.getLogger("holdgate").exception("the guard %s failed on a call of %s", guard.name, case.call.name)
        return Examination(Deny("the guard failed, so the call cannot be judged; tell the user"))
    return found._replace(charge=found.charge._replace(limit=None)) if found.charge and not guard.enforce else found


def counted(guards: Iterable[Guard], case: GuardedCall, moment: Moment) -> list[Charge]:
    return [charge for guard in guards for charge in guard._count(case, moment)]


def objection_of(guard: Guard, setting: Setting, answer: Hold | Deny) -> Objection:
    needs: Mapping[str, int] = {}
    if isinstance(answer, Hold):
        anyone_may = setting.principal is None or setting.principal_is_owner or guard._asks_the_principal
        needs = answer.needs or guard._needs or ({} if anyone_may else {ANYONE: 1})
    return Objection(guard.name, answer, key_of(guard, answer), guard.enforce, needs, not guard._in_file)


def key_of(guard: Guard, answer: Hold | Deny) -> str:
    return digest([guard.name, guard._otherwise, isinstance(answer, Hold), guard._key or answer.reason])


async def lost_race(guard: Guard, setting: Setting, over: OverLimit) -> Objection:
    """The objection of a budget whose room another call took just before this one could start."""
    return objection_of(guard, setting, await guard._over(setting, over.charge, over.spent))


def is_waived(guard: Guard, seen: Collection[str]) -> bool:
    """Whether an approver, who saw the objections with these keys, has overruled a guard's limit."""
    return not denies(guard) and key_of(guard, Hold("")) in seen


def from_file(guard: Guard) -> Guard:
    """Note that a `[[guards]]` table describes this guard."""
    guard._in_file = True
    return guard


def reads_prompts(guard: Guard) -> bool:
    return guard._reads_prompts


def denies(guard: Guard) -> bool:
    return guard._otherwise == "deny"


def reaches(guard: Guard, subject: Subject) -> bool:
    """Whether a guard could judge or count any call of a tool."""
    return any(matcher.reaches(subject) for matcher, _ in guard._named)


def why_not_replayable(guard: Guard, changes: Collection[Subject]) -> str:
    """What a guard judges by that the ledger does not keep, given the tools that have made changes."""
    unseen = [text for text in guard._earlier_rules if not any(map(Matcher(text).reaches, changes))]
    return f"{unseen[0]} has made no recorded change, and reads are not kept" if unseen else guard._unrecorded


def named_by(guard: Guard) -> Iterable[tuple[Matcher, Iterable[str]]]:
    return guard._named
