"""What a record keeps, and how long its lease lasts."""

import subprocess
import sys

import pytest

from holdgate import LedgerError
from holdgate.core._result import Status
from holdgate.ledger._ledger import Ledger
from holdgate.ledger._lifecycle import Step
from holdgate.ledger._memory import FORMER_GATE_NAMES
from holdgate.ledger._pruning import prune
from holdgate.ledger._records import Door, Record, Transition
from holdgate.ledger._search import Audience, Search, Searcher
from tests.support import eventually


@pytest.fixture
def store(ledger):
    store = Ledger(ledger, 60)
    yield store
    store.database.close()


def record(id, status=Status.RUNNING, args=None, **fields):
    made = Record(id, "run", 0, "desk", None, "send", status, False, {"args": args or {}}, {}, 1.0, 1.0)
    return made._replace(**fields)


def ids(records):
    return [each.id for each in records]


@pytest.mark.parametrize("project", ["/home/ann/shop", "/tmp/Женя's 100%", "/tmp/not-utf8-\udcff"])
def test_a_record_keeps_its_door_project_and_changes(project, store):
    store.add(record("other", Status.DENIED, project=project + "2"))
    added = store.add(record("it", door=Door.HOOK, project=project, changes_id="planned"))

    store.finish(Transition(added, Step.SUCCEED, changes_id="made"))

    [found] = store.find(project=project)
    assert (found.door, found.project, found.changes_id) == (Door.HOOK, project, "made")
    assert ids(store.find(door=Door.HOOK)) == ids(store.find(changes_id="made")) == ["it"]


@pytest.mark.parametrize("held_first", [False, True])
def test_a_call_with_a_fixed_lease_has_no_heartbeat_and_another_process_ends_it(held_first, ledger):
    first, second = Ledger(ledger, 0.2), Ledger(ledger, 60)

    def begin(id, seconds):
        if not held_first:
            return first.add(record(id), ttl=seconds)
        return first.advance(Transition(first.add(record(id, Status.APPROVED)), Step.START, ttl=seconds))

    begin("long", 3600)
    begin("short", 0.3)

    eventually(lambda: second.get("short").status == "in_doubt")
    assert second.get("long").status == "running"
    assert second.finish(Transition(second.get("long"), Step.SUCCEED)).status == "applied"


def test_a_second_record_of_one_id_is_refused_and_leaves_nothing(store):
    store.add(record("it", Status.DENIED))

    with pytest.raises(LedgerError):
        store.add(record("it"))

    assert ([each.status for each in store.find()], len(list(store.trail.read()))) == (["denied"], 1)


def test_a_run_key_is_taken_up_only_once_its_run_is_over_and_only_by_one(store):
    store.keys.claim("key", "run", "program")
    assert not store.keys.take_up("key")

    store.keys.release("key")

    assert [store.keys.take_up("key"), store.keys.take_up("key"), store.keys.take_up("unknown")] == [True, False, False]
    store.keys.release("key")


def test_a_renamed_gate_keeps_its_calls_and_the_trail_says_so(store):
    store.add(record("it", Status.HELD))

    store.rename_gate("desk", "/shop", "/shop")

    assert ids(store.find(gate="/shop", project="/shop")) == ["it"]
    assert [(event.event, event.gate) for event in store.trail.read()] == [("held", "desk"), ("gate_renamed", "/shop")]


def test_pruning_spares_the_former_names_of_gates(store):
    for key in (FORMER_GATE_NAMES, "other"):
        store.memory.update(key, lambda old: {"desk": None})

    prune(store.database, 4e9, None)

    assert (store.memory.get(FORMER_GATE_NAMES), store.memory.get("other")) == ({"desk": None}, None)


def test_a_threads_history_is_not_that_of_one_with_a_like_name(store):
    for thread in ("a_b", "a_b/child", "A_B", "axb"):
        store.add(record(thread, Status.APPLIED, thread=thread))

    assert ids(store.history("desk", None, None, "a_b", None)) == ["a_b", "a_b/child"]


@pytest.mark.parametrize(
    ("search", "expected"),
    [
        (Search(), ["plain", "odd", "mine", "boss"]),
        (Search(text="100% A_B/:c"), ["odd"]),
        (Search(text="1%0"), []),
        (Search(text="' OR 1=1 --"), []),
        (Search(since=2, until=3, thread="chat", tool="send"), ["odd"]),
        (Search(statuses=[]), []),
    ],
)
def test_a_search_takes_its_words_as_text_and_finds_only_what_is_for_its_audience(search, expected, store):
    store.add(record("plain", Status.HELD, {"text": "1000 axb/:c"}))
    store.add(record("odd", Status.HELD, {"text": "100% a_b/:c"}, created_at=2.5, thread="chat"))
    store.add(record("mine", Status.HELD, needs={"clerk": 1}, principal="ann"))
    store.add(record("boss", Status.HELD, needs={"clerk": 1, "chéf": 1}))
    store.add(record("theirs", Status.HELD, needs={"clerk": 1}))
    store.add(record("elsewhere", Status.HELD, gate="other"))
    searcher = Searcher(store.database, Audience("ann", ["chéf"], ["desk"]))

    assert ids(searcher.find(search, past=None, descending=False, limit=9)) == expected
    assert ids(searcher.find(search, past=99, descending=True, limit=9, first_of_run=True)) == expected[:1]
    assert [hit.id for hit in searcher.among("run_id", ["run"], search) if hit.matches] == expected
    assert searcher.count(search).total() == len(expected)
    assert searcher.partly_for_others(["run"]) == {"run"}


def test_a_held_call_is_reminded_of_once(store):
    store.add(record("it", Status.HELD))

    for gate in ("other", "desk", None):
        store.remind(gate, 60)

    assert [event.event for event in store.trail.read()] == ["held", "reminded"]


def test_making_and_using_a_sqlite_ledger_imports_only_the_standard_library():
    script = """
import sys
before = set(sys.modules)
from holdgate.ledger._ledger import Ledger
from holdgate.ledger._pruning import prune
Ledger(sys.argv[1], 1).find()
print(*{name.partition(".")[0] for name in set(sys.modules) - before} - sys.stdlib_module_names)
"""
    assert subprocess.check_output([sys.executable, "-c", script, "sqlite://"], text=True) == "holdgate\n"
