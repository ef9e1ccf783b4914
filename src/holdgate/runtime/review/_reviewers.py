"""The people who decide proposals, and which proposals are theirs."""

import os
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from holdgate.config._load import Config
from holdgate.core._errors import ProposalError
from holdgate.guards._objections import needs_in_words
from holdgate.ledger._records import Record
from holdgate.runtime._inputs import label, person
from holdgate.runtime._quorum import roles_for


class Reviewer(NamedTuple):
    """A person who decides proposals. They see those of `gates`, by default of all."""

    name: str
    roles: Sequence[str] = ()
    gates: Sequence[str] | None = None


def configured_reviewer(config: Config, name: str) -> Reviewer:
    """A person as `[reviewers.NAME]` describes them. One who is not listed has no roles."""
    table = config.values.get("reviewers", {}).get(name, {})
    return Reviewer(name, tuple(table.get("roles", ())), tuple(table["gates"]) if "gates" in table else None)


def system_user() -> str:
    """Who runs this process, by the operating system's word and not by a variable that they could set."""
    import pwd

    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return f"uid {os.getuid()}"


def has_gate(reviewer: Reviewer, gate: str) -> bool:
    return reviewer.gates is None or gate in ([reviewer.gates] if isinstance(reviewer.gates, str) else reviewer.gates)


def may_see(reviewer: Reviewer, record: Record) -> bool:
    own = record.principal == label(reviewer.name)
    return has_gate(reviewer, record.gate) and (own or is_eligible(record, reviewer.name, reviewer.roles))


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
