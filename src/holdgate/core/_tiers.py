"""How hard a call is to take back, and how much autonomy that allows."""

from enum import StrEnum

from holdgate.core._errors import WiringError


class Tier(StrEnum):
    """How hard a call is to take back. Members compare by severity."""

    READ_ONLY = "read_only"
    REVERSIBLE = "reversible"
    EXTERNAL_REVERSIBLE = "external_reversible"
    IRREVERSIBLE = "irreversible"

    def __lt__(self, other: str) -> bool:
        return _SEVERITY[self] < _SEVERITY[other]

    def __le__(self, other: str) -> bool:
        return _SEVERITY[self] <= _SEVERITY[other]

    def __gt__(self, other: str) -> bool:
        return _SEVERITY[self] > _SEVERITY[other]

    def __ge__(self, other: str) -> bool:
        return _SEVERITY[self] >= _SEVERITY[other]


_SEVERITY: dict[str, int] = {tier: rank for rank, tier in enumerate(Tier)}


class Rung(StrEnum):
    """How much an agent may do unasked."""

    ASK = "ask"
    AUTO = "auto"


def max_rung_for(tier: Tier) -> Rung:
    """The most autonomy that a tier allows when no rule speaks."""
    return Rung.AUTO if as_tier(tier, "max_rung_for") <= Tier.REVERSIBLE else Rung.ASK


def as_tier(word: object, owner: str) -> Tier:
    """Read a tier that a developer wrote for `owner`."""
    if isinstance(word, str) and word in _SEVERITY:
        return Tier(word)
    fault = "no tier is given" if word is None else f"{word!r} is not a tier"
    raise WiringError(f"{owner}: {fault}; choose one of {', '.join(Tier)}")
