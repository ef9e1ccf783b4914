"""Allow rules that a person grants to one thread."""

from holdgate.core._errors import ProposalError
from holdgate.core._text import quote, suggest
from holdgate.policy._rules._rule import parse_rule
from holdgate.runtime._inputs import label, person
from holdgate.runtime._memory import GRANTS, LocalMemory, thread_key
from holdgate.runtime._storage import Storage


def change_grant(
    storage: Storage, local: LocalMemory, gate: str, thread: str | None, rule: str, by: str | None, *, granted: bool
) -> None:
    """Grant or revoke a rule. That of no thread is kept in `local`."""

    def change(old: list[str] | None) -> list[str] | None:
        if not granted and rule not in (old or ()):
            raise ProposalError(f"{quote(rule)} is not granted to this thread; {suggest(rule, old or ())}")
        others = [other for other in old or () if other != rule]
        return [*others, rule] if granted else others or None

    parse_rule(rule)
    ledger, thread = storage.ledger, label(thread)
    if thread is None:
        local.update(GRANTS, change)
    else:
        ledger.memory.update(thread_key(storage, gate, thread, GRANTS), change)
    ledger.trail.note("granted" if granted else "revoked", person(by), {"rule": rule}, gate=gate, thread=thread)
