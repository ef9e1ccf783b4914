"""A schema that a backend has published, as a contract."""

from collections.abc import Mapping
from typing import Any

from holdgate.core._json import plain
from holdgate.core.contracts._schema import Schema


def backend_contract(published: Mapping[str, Any]) -> Schema:
    """The contract for a tool's arguments. Raises `ValueError` with the reason if there can be none.

    A valid schema stays as it was published. Any other is read as forgivingly as those of an OpenAPI document.
    """
    contract = Schema(plain(published), from_backend=True)
    try:
        contract.validator  # noqa: B018 - compiling it is the test
    except Exception:
        contract = Schema(_mended(contract.document), from_backend=True)
    if "object" not in (contract.root.own_types() or ["object"]):
        raise ValueError("its schema does not describe an object")
    return contract


def _mended(published: Mapping[str, Any]) -> dict[str, Any]:
    from holdgate.backends._openapi._document import ApiDocument, Inexpressible
    from holdgate.backends._openapi._schemas import Schemas

    document, reached = ApiDocument(published), set[str]()
    schemas = Schemas(document)
    try:
        schema = {"type": "object", **schemas.convert(document.root, reached)}
        return {**schema, "$defs": schemas.definitions(reached)} if reached else schema
    except Inexpressible as reason:
        raise ValueError(str(reason)) from None
    except RecursionError:
        raise ValueError("its schema is nested too deeply") from None
