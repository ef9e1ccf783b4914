"""What goes into a Temporal history: names, which it keeps for good, and outcomes that fit its limits."""

import json
from typing import Any

from holdgate.core._json import to_text

ADVANCE, WITHDRAW = "holdgate_advance", "holdgate_withdraw"

_LARGEST_OUTCOME = 1_500_000
_KEPT_CHARACTERS = (1000, 100, 10)


def signal_name(key: str) -> str:
    return f"holdgate_decided_{key}"


def fitted(outcome: dict[str, Any]) -> dict[str, Any]:
    """Cut an outcome's largest values to fit. Temporal refuses a result of over 2 MB, and would retry for ever."""
    results, cut = outcome["results"], dict[int | None, set[str]]()
    places: list[tuple[int | None, str, Any, Any]] = []
    places += [(None, "problem", outcome["problems"], at) for at in range(len(outcome["problems"]))]
    for at, result in enumerate(results):
        places += [(at, name, result, name) for name in ("output", "error", "reason")]
        args = result["call"]["args"]
        holder, names = (args, list(args)) if isinstance(args, dict) else (result["call"], ["args"])
        places += [(at, "call", holder, name) for name in names]
        places += [(at, "audit", result["audit"], name) for name in result["audit"]]
    for kept in _KEPT_CHARACTERS:
        if (excess := _size(outcome) - _LARGEST_OUTCOME) <= 0:
            break
        for position, part, holder, key in sorted(places, key=lambda place: -_size(place[2][place[3]])):
            text = value if isinstance(value := holder[key], str) else to_text(value)
            if excess > 0 and len(text) > kept:
                holder[key] = text[:kept]
                excess -= _size(value) - _size(holder[key])
                cut.setdefault(position, set()).add(part)
    for position, result in enumerate(results):
        for part in sorted(cut.get(position, ())):
            result["reason"] += f"; the {part} is cut, because it is too large for Temporal"
    return outcome


def _size(value: Any) -> int:
    return len(json.dumps(value))
