"""Tool names as every provider accepts them."""

import re
from collections.abc import Iterable

from holdgate.core._errors import WiringError
from holdgate.core._json import digest

_ACCEPTED = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")


def wire_name(name: str) -> str:
    """The name itself, or a readable stand-in. It depends on no other tool, so adding one never changes its meaning."""
    if _ACCEPTED.fullmatch(name):
        return name
    stem = re.sub(r"[^A-Za-z0-9_-]", "_", name[:57])
    return f"{(stem if re.match('[A-Za-z_]', stem) else f'_{stem}')[:57]}_{digest(name)[:6]}"


def own_names(names: Iterable[str]) -> dict[str, str]:
    """The tools' own names, by their names on the wire."""
    found: dict[str, str] = {}
    for name in names:
        if (other := found.setdefault(wire_name(name), name)) != name:
            raise WiringError(f"{other!r} and {name!r} would have the same name for a provider; rename one of the two")
    return found
