"""Taking contracts from the backend that owns them, so that they cannot drift."""

import threading
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, Protocol

from holdgate.core._errors import ContractError, WiringError, describe
from holdgate.core._text import suggest
from holdgate.core._tiers import Rung, Tier, as_tier, max_rung_for
from holdgate.core.contracts._capability import Capability
from holdgate.core.registries._action_sets import ActionSet
from holdgate.core.tools._premises import Premise
from holdgate.core.tools._tool import Ask, Handler, evolve, traits_of


class ContractSource(Protocol):
    """Anything that lists contracts: `Capability` objects, or dicts of name, description, tier and schema."""

    def capabilities(self) -> Iterable[Any]: ...


@dataclass(eq=False)
class Use:
    """One operation of a backend that the agent may ask for. `tier` may raise the backend's, and never lower it."""

    name: str
    premise: Premise
    _: KW_ONLY
    run: Handler | None = None
    ask: Ask | None = None
    tier: Tier | str | None = None


def bind(source: ContractSource, uses: Iterable[Use]) -> ActionSet:
    """Declare actions whose contracts come from `source`. One `WiringError` reports every fault.

    A `Use` without `run` gets the backend's own handler, if the source offers `tools()`.
    """
    contracts = {str(_field(contract, "name")): contract for contract in _fetch(source)}
    by_case = {name.casefold(): contract for name, contract in contracts.items()}
    offered = getattr(source, "tools", None)
    handlers = {tool.name: tool for tool in offered()} if callable(offered) else {}
    actions, faults = ActionSet(), []
    for use in uses:
        contract = contracts.get(use.name) or by_case.get(use.name.casefold())
        if contract is None:
            faults.append(f"{use.name}: the backend has no such operation; {suggest(use.name, contracts)}")
            continue
        try:
            capability = _as_capability(contract)
            tier = capability.tier if use.tier is None else as_tier(use.tier, use.name)
            faults += _faults(use, capability.tier, tier)
            theirs = handlers.get(capability.name)
            actions.add(capability.replace(tier=tier), use.premise, use.run or (theirs and theirs.handler), use.ask)
            if theirs is not None and (ours := actions.get(capability.name)) is not None:
                actions.register(evolve(ours, rule_name=traits_of(theirs).rule_name, check=theirs.check), replace=True)
        except WiringError as error:
            faults.append(str(error))
    if faults:
        raise WiringError("\n".join(faults))
    actions.validate()
    return actions


def _faults(use: Use, declared: Tier, tier: Tier) -> list[str]:
    faults = []
    if tier < declared:
        faults.append(f"{use.name}: the tier is lowered from {declared} to {tier}; a Use may only raise it")
    if max_rung_for(max(tier, declared)) is Rung.ASK and not use.ask:
        faults.append(f"{use.name}: its tier always holds it, yet it has no ask wording; add ask=lambda call: ...")
    return faults


class CachedContract:
    """Keeps a source's contracts for `ttl` seconds, and serves the last good copy through an outage.

    With no copy at hand it fails closed, with `ContractError`.
    """

    def __init__(self, source: ContractSource, ttl: float, *, clock: Callable[[], float] = time.monotonic) -> None:
        self._source = source
        self._ttl = ttl.total_seconds() if hasattr(ttl, "total_seconds") else ttl
        self._clock = clock
        self._lock = threading.Lock()
        self._copy: list[Any] | None = None
        self._fetched_at = 0.0

    def capabilities(self) -> list[Any]:
        with self._lock:
            if self._copy is None or self._clock() - self._fetched_at >= self._ttl:
                try:
                    self._copy, self._fetched_at = _fetch(self._source), self._clock()
                except ContractError:
                    if self._copy is None:
                        raise
            return list(self._copy)

    @property
    def tools(self) -> Any:
        """The source's own `tools`, if it has that."""
        return getattr(self._source, "tools", None)


def contracts_of(source: ContractSource) -> list[Capability]:
    return [_as_capability(contract) for contract in _fetch(source)]


def _fetch(source: ContractSource) -> list[Any]:
    if not callable(getattr(source, "capabilities", None)):
        raise WiringError(f"{source!r} is not a contract source; give it a capabilities() method")
    try:
        contracts = list(source.capabilities())
    except Exception as error:
        raise ContractError(f"the backend's contracts could not be fetched: {describe(error)}") from error
    if not contracts:
        raise ContractError("the backend lists no operations; check that it is up, and that you may see them")
    return contracts


def _field(contract: Any, name: str) -> Any:
    return contract.get(name) if isinstance(contract, Mapping) else getattr(contract, name, None)


def _as_capability(contract: Any) -> Capability:
    if isinstance(contract, Capability):
        return contract
    word, schema = _field(contract, "tier"), _field(contract, "schema")
    return Capability(
        _field(contract, "name"),
        _field(contract, "description"),
        tier=word if word in tuple(Tier) else Tier.IRREVERSIBLE,
        args=_field(contract, "args") if schema is None else None,
        schema=schema,
    )
