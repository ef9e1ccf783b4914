"""The table of programs, and a user's additions to it.

To add a program, add one row to one of the four tables: readers, git, writers (which change files or start other
programs) or services (which reach beyond files). `ProgramSpec` explains a row's fields.
"""

from collections.abc import Mapping
from typing import Any

from holdgate.config._keys import PROGRAM
from holdgate.config._shape import Document
from holdgate.core._errors import WiringError
from holdgate.core._tiers import Tier
from holdgate.policy._shell._programs._git import GIT
from holdgate.policy._shell._programs._readers import READERS, VERSIONED
from holdgate.policy._shell._programs._services import SERVICES
from holdgate.policy._shell._programs._spec import HANDOVERS, ROLES, ProgramSpec, by_name, flag_table
from holdgate.policy._shell._programs._writers import WRITERS

UNKNOWN_PROGRAM = ProgramSpec("*", "other...", Tier.EXTERNAL_REVERSIBLE)
PARENT = ProgramSpec("", "subcommand", Tier.EXTERNAL_REVERSIBLE)


def _with_parents(programs: dict[str, ProgramSpec]) -> dict[str, ProgramSpec]:
    for name in list(programs):
        while (name := name.rpartition(" ")[0]) and name not in programs:
            programs[name] = PARENT
    return programs


TABLES = (READERS, GIT, WRITERS, SERVICES)
PROGRAMS = _with_parents({name: row for rows in TABLES for name, row in by_name(rows).items()})
VERSION_FLAGS = {name: flags.split() for flags, names in VERSIONED.items() for name in names.split()}


def read_programs(entries: Mapping[str, Mapping[str, Any]]) -> dict[str, ProgramSpec]:
    """The built-in table with these entries added. None of them can make a destroying command any less so."""
    programs = dict(PROGRAMS)
    for given, entry in entries.items():
        name = " ".join(given.split())
        fields = {key: str(value) if isinstance(value, Tier) else value for key, value in entry.items()}
        Document(f"the program {name!r}", "").check(fields, PROGRAM)
        try:
            programs[name] = _extend(programs.get(name), fields)
        except ValueError as error:
            raise WiringError(f"the program {name!r}: {error}") from None
    return _with_parents(programs)


def _extend(known: ProgramSpec | None, entry: dict[str, str]) -> ProgramSpec:
    if known is None and "tier" not in entry and "destroys" not in entry:
        raise ValueError('it has no tier; add tier = "read_only" or tier = "irreversible"')
    tier = Tier(entry.get("tier") or (known or UNKNOWN_PROGRAM).tier)
    if known is not None and known.tier is Tier.IRREVERSIBLE and tier is not Tier.IRREVERSIBLE:
        raise ValueError("it is irreversible, and nothing lifts that; remove the entry")
    if known is not None and known.operands.endswith(HANDOVERS) and ("operands" in entry or tier < known.tier):
        raise ValueError("it starts other programs or has subcommands; describe one of those, as in 'kubectl get'")
    base = known or (ProgramSpec() if tier is Tier.READ_ONLY else UNKNOWN_PROGRAM)
    if tier is Tier.READ_ONLY and base.tier is not Tier.READ_ONLY:
        # A writer's row admits any flag, which proves nothing.
        base = ProgramSpec(destroys=base.destroys, needs=base.needs, remote=base.remote)
    operands = entry.get("operands", base.operands)
    roles = operands.split() if "operands" in entry else []
    if any(role.removesuffix("...") not in ROLES for role in roles) or len([role for role in roles if "." in role]) > 1:
        raise ValueError(f"{operands!r} are not operands; list roles among {', '.join(ROLES)}, as in 'text file...'")
    flags, destroys = (f"{getattr(base, key)} {entry.get(key, '')}".strip() for key in ("flags", "destroys"))
    flag_table(flags)
    # Nothing says that what a user's program destroys is only files, so no rehearsal may stand in for the question.
    remote = base.remote or "destroys" in entry or entry.get("tier") == Tier.IRREVERSIBLE
    requires = entry.get("requires", base.requires)
    return base._replace(tier=tier, flags=flags, operands=operands, destroys=destroys, requires=requires, remote=remote)
