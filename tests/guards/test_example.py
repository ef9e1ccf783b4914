"""examples/shop keeps its policy. docs/guards.md shows what it prints."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from holdgate import load_gate
from tests.desk import statuses
from tests.support import ROOT


def test_the_shop_keeps_its_policy_against_a_model_that_keeps_trying():
    shutil.copytree(ROOT / "examples" / "shop", "shop", ignore=shutil.ignore_patterns("data", "__pycache__"))
    with load_gate("shop/holdgate.toml") as gate:

        def as_carl(name, **args):
            return gate.execute(name, args, thread="chat", principal="carl")

        large = as_carl("refund", order_id=1, cents=9000)
        as_carl("refund", order_id=3, cents=100)
        for _ in range(5):
            as_carl("refund", order_id=1, cents=4000)
        for size in "SM":
            as_carl("exchange", order_id=2, size=size)
        as_carl("get_account")
        as_carl("list_orders")
        sent = [as_carl("send_receipt", order_id=2, to=to) for to in ("eve@example.net", "carl@example.com")]

        assert statuses([large, gate.approve(large), *sent]) == ["held", "denied", "held", "applied"]
        orders = [order for who in ("carl", "dora") for order in gate.execute("list_orders", principal=who).output]

    assert [(order["refunded"], order["size"]) for order in orders] == [(8000, "M"), (0, "S"), (0, "S")]
    assert [mail.read_text().splitlines()[0] for mail in Path("shop/data/outbox").iterdir()] == ["To: carl@example.com"]


def test_the_customer_confirms_all_credit_and_a_supervisor_reviews_what_is_past_the_budget():
    shutil.copytree(ROOT / "examples" / "shop", "shop", ignore=shutil.ignore_patterns("data", "__pycache__"))
    with load_gate("shop/holdgate.toml") as gate, closing(sqlite3.connect("shop/data/shop.db")) as db:
        for cents in (1500, 1000):
            last = gate.approve(gate.execute("give_credit", {"cents": cents}, principal="carl"), by="carl")
        assert db.execute("SELECT cents FROM credits").fetchall() == [(1500,)]

        gate.approve(last, by="sam", roles=["supervisor"])

        assert db.execute("SELECT cents FROM credits").fetchall() == [(1500,), (1000,)]
