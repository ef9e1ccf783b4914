"""Who may decide a proposal, and which places of its `needs` its approvers fill. One person fills one place."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from holdgate.core._errors import ProposalError
from holdgate.guards._objections import ANYONE, PRINCIPAL, needs_in_words
from holdgate.ledger._records import Record
from holdgate.runtime._inputs import person

Votes = Mapping[str, Sequence[str]]
"""Each approver, with the roles that they could fill."""


def roles_for(record: Record, by: str | None, roles: Iterable[str]) -> list[str]:
    """The roles in which a person may decide. The proposal's principal has that role alone, and nobody else has it.

    A decision by nobody in particular is the application's own.
    """
    if not by:
        return [ANYONE]
    name = person(by)
    if record.principal is not None and name.casefold() == record.principal.casefold():
        return [PRINCIPAL] if name == record.principal else []
    return [*(role for role in ([roles] if isinstance(roles, str) else roles) if role != PRINCIPAL), ANYONE]


def may_decline(record: Record, by: str | None, roles: Iterable[str]) -> bool:
    """Whether a person may reject or redirect a proposal. Its principal may, unless it is only for certain roles."""
    needs = set(record.needs or ())
    return needs <= {ANYONE} or not needs.isdisjoint(roles_for(record, by, roles)) or oversees(record, by, roles)


def oversees(record: Record, by: str | None, roles: Iterable[str]) -> bool:
    """Whether a call needs only its principal, and this person has a role. They may then do all but approve it."""
    return set(record.needs or ()) == {PRINCIPAL} and bool(set(roles_for(record, by, roles)) - {ANYONE, PRINCIPAL})


def places(needs: Mapping[str, int], votes: Votes) -> dict[str, str]:
    """The role that each approver fills, chosen so that the most places are filled."""
    filled: dict[str, str] = {}

    def seat(voter: str, tried: set[str]) -> bool:
        for role in votes[voter] if PRINCIPAL in votes[voter] else [*votes[voter], ANYONE]:
            if role in needs and role not in tried:
                tried.add(role)
                holders = [other for other, theirs in filled.items() if theirs == role]
                if len(holders) < needs[role] or any(seat(other, tried) for other in holders):
                    filled[voter] = role
                    return True
        return False

    for voter in votes:
        seat(voter, set())
    return filled


def still_needed(needs: Mapping[str, int], votes: Votes) -> dict[str, int]:
    return dict(Counter(needs) - Counter(places(needs, votes).values()))


def is_eligible(record: Record, by: str | None, roles: Iterable[str]) -> bool:
    """Whether a person may decide a proposal. Anyone may decide one that has no `needs`."""
    return not record.needs or not record.needs.keys().isdisjoint(roles_for(record, by, roles))


def check_eligible(record: Record, by: str | None, roles: Iterable[str]) -> None:
    if is_eligible(record, by, roles):
        return
    needs = f"{record.id} needs {needs_in_words(record.needs or {})}"
    if not by:
        raise ProposalError(f"{needs}, and a vote needs an identity; say who decides, with by= and roles=")
    if person(by) == record.principal:
        raise ProposalError(f"{needs}, and {person(by)} is the one for whom it was asked; someone else must decide")
    raise ProposalError(f"{needs}, and {person(by)} has no such role; someone who has must decide")
