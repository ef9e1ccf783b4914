"""What the guards keep of a person who is forgotten."""

from holdgate.guards import Budget, NotAfter, Origin
from holdgate.runtime.review._approvals import storage_of


def test_the_digests_of_a_sources_values_are_forgotten_with_their_principal_alone(guarded, effects):
    gate = guarded(Origin("send", "to", sources="search.email", otherwise="deny"))
    database = storage_of(gate.approvals).ledger.database
    for name in ("carl", "dana"):  # They only read, so no record names their threads.
        gate.execute("search", {"found": {"email": f"{name}@example.com"}}, thread=f"chat of {name}", principal=name)
    assert len(database.rows("SELECT counter FROM holdgate_charges")) == 2

    gate.approvals.forget("carl")

    assert len(database.rows("SELECT counter FROM holdgate_charges")) == 1
    for name in ("carl", "dana"):
        gate.execute("send", {"to": f"{name}@example.com"}, thread=f"chat of {name}", principal=name)
    assert effects == [("send", "dana@example.com", "dana")]


def test_forgetting_makes_no_guard_looser(guarded, effects):
    gate = guarded(Budget("refund", 1, key="principal"), NotAfter("deploy", "search"))
    carl = {"thread": "chat", "principal": "carl"}
    gate.execute("refund", {"cents": 1}, **carl)
    gate.execute("search", {"found": 1}, **carl)

    gate.approvals.forget("carl")

    assert [gate.execute(name, {}, **carl).status for name in ("refund", "deploy")] == ["denied"] * 2
    assert effects == [("refund", "o-1", 1)]
