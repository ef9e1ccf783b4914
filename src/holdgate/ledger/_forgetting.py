"""Forgetting a principal: their values leave the calls, the trail and the threads, and then the database's files."""

from collections.abc import Callable, Iterable
from typing import cast

from holdgate.core._decide import GRANTED
from holdgate.core._errors import LedgerError, ProposalError
from holdgate.core._text import plural
from holdgate.ledger._counters import erase_charges
from holdgate.ledger._erasing import altering_the_trail, overwrite
from holdgate.ledger._lifecycle import UNFINISHED, sql_list
from holdgate.ledger._reading import SELECT_CALLS, record_of
from holdgate.ledger._records import Ending, Record, Request
from holdgate.ledger._trail import append_note
from holdgate.ledger.database._connection import Connection, Row, from_json
from holdgate.ledger.database._database import Database

_FORGOTTEN = "its details were erased"
_IMPERSONAL = {
    *("call_id", "by", "contract", "schema", "schema_from", "thread", "principal", "cwd", "folders", "own_state"),
    *("in_subagent", "objections", "needs", "same_as", "charged", "votes", "decided_at"),
}
"""The keys of a request or an ending that stay when a person is forgotten."""
MemoryKeys = Callable[[str, str], Iterable[str]]
"""Gives the keys under which a gate keeps what was said in a thread."""

_READERS_SECONDS = 30
_OVERWRITE_EVENT = "UPDATE holdgate_events SET detail = :kept, words = NULL WHERE seq = :seq"
_IMPERSONAL_DETAILS = ("tier", "rule", "source", "guard", "verdict", "enforced", "undoes", "calls")


def forget(database: Database, principal: str, by: str, memory_keys: MemoryKeys) -> int:
    """Erase a principal's values in one transaction, and return the number of their calls."""
    with database.writing(lock=f"forget {principal}") as connection:
        count = _forget_calls(connection, principal)
        places = "SELECT gate, thread FROM holdgate_{} WHERE principal = :principal AND thread IS NOT NULL"
        threads = connection.rows(f"{places.format('calls')} UNION {places.format('events')}", principal=principal)
        with altering_the_trail(connection):
            _forget_events(connection, principal, threads)
        connection.run("DELETE FROM holdgate_memory WHERE principal = :principal", principal=principal)
        erase_charges(connection, principal)
        for gate, thread in threads:
            connection.run("DELETE FROM holdgate_memory WHERE digest IN :keys", keys=memory_keys(gate, thread))
        append_note(connection, "forgotten", by, {"calls": count}, principal=principal)
    with database.reading() as connection:
        if connection.is_sqlite:
            connection.run("VACUUM")  # Earlier releases left deleted rows in the file's free pages.
        if not connection.empty_log(_READERS_SECONDS):
            raise LedgerError(
                f"{principal} is erased from the tables, but another program keeps reading the ledger, so its log "
                "still has the old values; stop that program, and forget them again"
            )
    return count


def _forget_calls(connection: Connection, principal: str) -> int:
    theirs, count = "principal = :principal", 0
    query = f"SELECT id FROM holdgate_calls WHERE {theirs} AND status IN {sql_list(UNFINISHED)} ORDER BY seq"
    if unfinished := connection.column(query, principal=principal):
        raise ProposalError(
            f"{principal} has {plural(len(unfinished), 'unfinished call')} ({', '.join(unfinished[:5])}), so nothing "
            "was erased; first let each run, or reject or resolve it"
        )
    ended = f"{theirs} AND status NOT IN {sql_list(UNFINISHED)}"  # One may have been made since.
    for row in connection.paged(f"{SELECT_CALLS} WHERE {ended} AND seq > :past ORDER BY seq", principal=principal):
        overwrite(connection, record := _forgotten(record_of(row)))
        connection.run("DELETE FROM holdgate_kept WHERE record_id = :id", id=record.id)
        count += 1
    return count


def _forget_events(connection: Connection, principal: str, threads: list[Row]) -> None:
    """An event of one of their threads that is about no call and nobody, such as a prompt, is theirs too."""
    select, theirs = "SELECT seq, gate, thread, principal, detail FROM holdgate_events", set(threads)
    for test in ("principal = :principal", "principal IS NULL AND record_id IS NULL AND thread IS NOT NULL"):
        query = f"{select} WHERE {test} AND seq > :past ORDER BY seq"
        for seq, gate, thread, named, text in connection.paged(query, principal=principal):
            if named is not None or (gate, thread) in theirs:
                kept = {key: each for key, each in from_json(text).items() if key in _IMPERSONAL_DETAILS}
                if kept.get("source", GRANTED) == GRANTED:  # Such a rule repeats arguments.
                    kept.pop("rule", None)
                connection.run(_OVERWRITE_EVENT, kept=connection.json(kept), seq=seq)


def _forgotten(record: Record) -> Record:
    """The record with no more than that the call happened: who asked and decided, by which rule, and how it ended."""
    request, ending = (
        {key: value for key, value in part.items() if key in _IMPERSONAL} for part in (record.request, record.ending)
    )
    if decision := record.request.get("decision"):
        rule = None if decision.get("source") == GRANTED else decision.get("rule")  # A grant repeats arguments.
        request["decision"] = {**decision, "reason": _FORGOTTEN, "part": None, "rule": rule}
    request["judged_by"] = {key: value for key, value in record.judged_by.items() if key not in ("tool", "grants")}
    request |= {"args": {}, "undoable": False, "forgotten": True}
    return record._replace(request=cast(Request, request), ending=cast(Ending, ending | {"reason": _FORGOTTEN}))
