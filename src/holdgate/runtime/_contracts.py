"""Whether a held call still has the contract of a gate's tool, and telling reviewers beforehand that it has not.

A contract's terms are all of it but its descriptions. A back end's descriptions count too, as they do for its pin.
"""

from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from holdgate.core._errors import LedgerError
from holdgate.core._json import digest
from holdgate.core.contracts._rewriting import undescribed
from holdgate.core.tools._catalog import catalog_of
from holdgate.core.tools._premises import Preparer
from holdgate.core.tools._tool import Tool, approved_schema, traits_of
from holdgate.ledger._records import Record
from holdgate.policy._rules._agent_tools import KINDS
from holdgate.runtime._memory import memory_key
from holdgate.runtime._storage import Storage

if TYPE_CHECKING:
    from holdgate.core.contracts._schema import Schema
    from holdgate.runtime._setup import Setup

_ANNOUNCED = "contracts announced"


def terms_of(tool: Tool) -> str:
    """A digest of a tool's name and arguments."""
    return _terms(tool.name, approved_schema(tool))


def has_contract_of(tool: Tool, record: Record) -> bool:
    if tool.capability.fingerprint == record.request["contract"]:
        return True
    return not approved_schema(tool).from_backend and _fits(record, *_summary(tool))


def announce_contracts(setup: "Setup") -> None:
    """Note this gate's contracts in the ledger as the latest, each of them once. It blocks."""
    earlier, announced = setup.memory.get(_ANNOUNCED) or (None, dict[str, Any]())
    if (catalog := catalog_of(setup.tools)) is earlier:
        return
    ours = {tool.name: _summary(tool) for tool in setup.tools if not approved_schema(tool).from_backend}
    news = {name: summary for name, summary in ours.items() if announced.get(name) != summary}
    with suppress(LedgerError):  # Only a warning rests on it.
        if news and (known := latest_contracts(setup.storage, setup.name)) != known | news:
            setup.ledger.memory.update(_key(setup.name), lambda stored: (stored or {}) | news)
        setup.memory.update(_ANNOUNCED, lambda _: (catalog, announced | news))


def latest_contracts(storage: Storage, gate: str) -> dict[str, Any]:
    """By tool, what the version of a gate that started last has announced."""
    return storage.ledger.memory.get(_key(gate)) or {}


def is_outdated(record: Record, latest: dict[str, Any]) -> bool:
    return record.tool in latest and "schema" in record.request and not _fits(record, *latest[record.tool])


def _summary(tool: Tool) -> list[Any]:
    """A tool's terms and its tier. A tier that depends on the call is left out, and checked as the call starts."""
    by_effect = isinstance(tool.premise, Preparer) or traits_of(tool).kind or tool.name.casefold() in KINDS
    return [terms_of(tool), None if tool.tier_for or by_effect else tool.tier.value]


def _fits(record: Record, terms: str, tier: str | None) -> bool:
    request = record.request
    same_tier = tier in (None, request["decision"]["tier"])
    return same_tier and terms == digest([record.tool, undescribed(request.get("schema"))])


@lru_cache(maxsize=1024)
def _terms(name: str, schema: "Schema") -> str:
    return digest([name, undescribed(schema.document)])


def _key(gate: str) -> str:
    return memory_key(gate, "\0contracts", "latest")
