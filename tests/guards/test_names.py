import pytest
from pydantic import BaseModel

from holdgate import Gate, Tier, ToolSet, WiringError
from holdgate.guards import Origin


class Card(BaseModel):
    address: str
    backup_address: str | None = None


class Person(BaseModel):
    cards: list[Card]


tools = ToolSet()


@tools.tool(tier=Tier.REVERSIBLE)
def send(to: list[Person] | None = None, headers: dict[str, str] | None = None, card: Card | None = None) -> None:
    """Send a message."""


@pytest.mark.parametrize(
    ("path", "fault"),
    [
        ("to.cards.adress", "in 'to.cards.adress', there is no field 'adress'; did you mean 'address'?"),
        ("to.card.address", "in 'to.card.address', there is no field 'card'; did you mean 'cards'?"),
        ("too", "'too' is not an argument of send; did you mean 'to'?"),
    ],
)
def test_a_misspelt_field_is_refused_since_origin_would_pass_it_as_absent(path, fault):
    with pytest.raises(WiringError) as raised:
        Gate(tools, guards=[Origin("send", ["to.cards.address", "headers.anything", path])])

    assert str(raised.value) == f"the guard Origin(send): {fault}"


def test_a_field_that_is_only_left_out_passes(make_gate):
    gate = make_gate(tools, guards=[Origin("send", ["card.backup_address", "headers.to", "headers.cc"])])
    gate.record_prompt("t", "Write to Mark")
    args = {"card": {"address": "1 High St"}, "headers": {"to": "Mark", "subject": "Hello"}}

    assert gate.execute("send", args, thread="t").status == "applied"
