"""Deterministic checks whose refusals go back to the model as feedback."""

from collections.abc import Callable, Iterable
from typing import Any, Protocol

from holdgate.core._errors import WiringError
from holdgate.core._sync_async import BLOCKING, Pace, finish


class Verifier(Protocol):
    def verify(self, value: Any) -> tuple[bool, list[str]]: ...


class RulesVerifier:
    """A verifier from a function, sync or async, that returns `(ok, feedback)`. One that raises refuses."""

    def __init__(self, fn: Callable[[Any], Any]) -> None:
        if not callable(fn):
            raise WiringError(f"{fn!r} is not a verifier; give a function that returns (ok, feedback)")
        self._rules = [fn]

    def verify(self, value: Any) -> tuple[bool, list[str]]:
        return finish(run_verifier(BLOCKING, self, value))


class VerifierChain(RulesVerifier):
    """Verifiers in order, up to the first refusal. Give them one by one or as a list."""

    def __init__(self, *verifiers: Verifier | Iterable[Verifier]) -> None:
        self._rules = []
        for item in verifiers:
            for verifier in item if isinstance(item, Iterable) else [item]:
                own = verifier if isinstance(verifier, RulesVerifier) else RulesVerifier(_rule(verifier))
                self._rules += own._rules


def _rule(verifier: Any) -> Any:
    return getattr(verifier, "verify", verifier)


def has_rules(chain: RulesVerifier) -> bool:
    """False for an empty chain, which accepts everything and need not be run."""
    return bool(chain._rules)


def report_failure(culprit: str) -> str:
    """Log the exception being handled, and return all that a model may hear of it. Its text could hold a password."""
    import logging

    logging.getLogger("holdgate").exception("%s failed", culprit)
    return f"{culprit} failed"


async def run_verifier(pace: Pace, verifier: RulesVerifier, value: Any) -> tuple[bool, list[str]]:
    for rule in verifier._rules:
        try:
            answer = await pace.call(rule, value)
            ok, feedback = (answer, None) if isinstance(answer, bool) else answer
            if not isinstance(ok, bool):
                raise TypeError("it must return (ok, feedback), where ok is True or False")
            lines = [feedback] if isinstance(feedback, str) else [str(line) for line in feedback or ()]
        except Exception:
            return False, [report_failure("a verifier")]
        if not ok:
            return False, [line for line in lines if line] or ["a verifier refused it"]
    return True, []
