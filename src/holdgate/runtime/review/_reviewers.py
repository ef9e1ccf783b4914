"""The people who decide proposals, and which gates and calls they see."""

import os
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from holdgate.config._load import Config
from holdgate.core._errors import ProposalError
from holdgate.core._text import quote, suggest
from holdgate.runtime._inputs import label
from holdgate.runtime._proposal import Proposal


class Reviewer(NamedTuple):
    """A person who decides proposals. They see those of `gates`, by default of all."""

    name: str
    roles: Sequence[str] = ()
    gates: Sequence[str] | None = None
    own_calls_only: bool = False
    """They see only the calls whose principal they are, as a customer should."""


def configured_reviewer(config: Config, name: str) -> Reviewer:
    """A person as `[reviewers.NAME]` describes them. One who is not listed has no roles."""
    table = config.values.get("reviewers", {}).get(name, {})
    gates = tuple(table["gates"]) if "gates" in table else None
    return Reviewer(name, tuple(table.get("roles", ())), gates, table.get("own_calls_only", False))


def check_listed(config: Config, names: Iterable[str]) -> None:
    """Refuse a token's name that `[reviewers]` lacks, since a slip in it would lift that person's limits."""
    listed = config.values.get("reviewers")
    for name in names:
        if listed is not None and name not in listed:
            raise config.error(
                ("reviewers",),
                f"{quote(name)} has a token and is not among the reviewers, so they would see every gate; add a table "
                f"for them, or rename the token: {suggest(name, listed)}",
            )


def system_user() -> str:
    """Who runs this process, by the operating system's word and not by a variable that they could set."""
    import pwd

    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return f"uid {os.getuid()}"


def has_gate(reviewer: Reviewer, gate: str) -> bool:
    return reviewer.gates is None or gate in ([reviewer.gates] if isinstance(reviewer.gates, str) else reviewer.gates)


def check_within_reach(reviewer: Reviewer, proposal: Proposal) -> None:
    """Refuse a call that is not of this person's gates, or not their own if only those are theirs."""
    if not has_gate(reviewer, proposal.gate):
        raise ProposalError(
            f"{proposal.id} belongs to the gate {proposal.gate}, which is not among {reviewer.name}'s gates"
        )
    if reviewer.own_calls_only and proposal.principal != label(reviewer.name):
        raise ProposalError(f"{proposal.id} was not asked for {reviewer.name}, who may decide only their own calls")
