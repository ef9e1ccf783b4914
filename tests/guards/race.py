"""`python -m tests.guards.race LEDGER`: eight processes empty the same pots, and some are killed on the way."""

import multiprocessing
import os
import random
import signal
import sys
import time
from multiprocessing.connection import wait

from holdgate import Context, Gate, Policy, Tier, ToolSet
from holdgate.guards import Budget
from holdgate.ledger import _counters

POTS, LIMIT = 6, 20
DEATHS = ["charging", "started", "paid"] * 2
"""Within the transaction that charges a call, before its effect, and after its effect."""

tools, fate = ToolSet(), {}


def reach(step):
    if fate.get("step") == step:
        os.kill(os.getpid(), signal.SIGKILL)


@tools.tool(tier=Tier.EXTERNAL_REVERSIBLE)
def pay(ctx: Context, pot: int, cents: int, fail: bool = False) -> None:
    """Pay out of a pot."""
    reach("started")
    if fail:
        raise ConnectionRefusedError("the bank is closed")
    with open("paid", "a") as paid:
        paid.write(f"{ctx.idempotency_key} {pot} {cents}\n")
    reach("paid")


def open_gate(ledger):
    """Payments of 3 wait for an approval, so both ways of starting a call are in the race."""
    budget = Budget("pay", LIMIT, amount="args.cents", key="args.pot")
    return Gate(tools, ledger=ledger, name="race", policy=Policy(allow=["pay(cents<3)"]), guards=[budget], lease=1)


def empty_the_pots(gate, seed):
    """Go on with each pot until even one cent is refused."""
    dice = random.Random(seed)
    for pot in range(POTS):
        most = 3
        while most:
            cents = dice.randint(1, most)
            result = gate.execute("pay", {"pot": pot, "cents": cents, "fail": dice.random() < 0.15})
            if result.status == "held":
                result = gate.approve(result)
            assert result.status in ("applied", "denied") or "the bank is closed" in result.error, result
            if result.status == "denied":
                most = cents - 1


def work(ledger, seed, death, together):
    spent, store = _counters.Counters.spent, _counters._store

    def stale_spent(*args):
        found = spent(*args)
        time.sleep(0.01)  # So that the room is often gone by the time that the call starts.
        return found

    _counters.Counters.spent = stale_spent
    _counters._store = lambda *args: store(*args) or reach("charging")
    fate["step"] = death
    with open_gate(ledger) as gate:
        gate.pending()
        if together:
            together.wait(60)
        empty_the_pots(gate, seed)


def main(ledger):
    """Prints the exit codes. Whoever is killed is replaced, so that eight are always racing."""
    forks, running, deaths = multiprocessing.get_context("fork"), {}, list(DEATHS)
    with open_gate(ledger) as gate:
        gate.pending()

    def start(seed, death, together=None):
        process = forks.Process(target=work, args=(ledger, seed, death, together), daemon=True)
        process.start()
        running[process.sentinel] = process

    together = forks.Barrier(8)
    for seed in range(8):
        start(seed, deaths.pop() if seed < 3 else None, together)
    while running:
        process = running.pop(wait(running)[0])
        process.join()
        print(process.exitcode, flush=True)
        if process.exitcode == -signal.SIGKILL:
            start(seed := seed + 1, deaths.pop() if deaths else None)


if __name__ == "__main__":
    main(sys.argv[1])
