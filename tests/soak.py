"""`python -m tests.soak [COUNT]` drives approvals through kills, crashes, pauses, deploys, quorums and budgets.

It counts effects: none may happen twice, be lost, lack its quorum, pass its budget, start in a pause or run under
another contract. It needs PostgreSQL's programs, as the tests do.
"""

import itertools
import multiprocessing
import os
import random
import sys
import tempfile
import time
import uuid
from collections import Counter
from contextlib import suppress
from pathlib import Path

from holdgate import Approvals, Arg, Capability, Gate, LedgerError, ProposalError, Tier, ToolCall, ToolSet
from holdgate.guards import Budget, Needs
from tests.postgres import Postgres

PROCESSES, BATCH, BUDGET, LARGE = 3, 25, 5000, 90


def make_gate(url, effects, release):
    """Every release has a description of its own. Every fifth also changes the contract, whose name is an argument."""
    contract = f"contract{release // 5}"

    def refund(ctx, call):
        with open(effects, "a") as file:
            print(*(call.args[name] for name in ("id", "customer", "cents")), contract, file=file)

    args = [Arg("id", "string"), Arg("customer", "int"), Arg("cents", "int"), Arg(contract, "bool")]
    capability = Capability("refund", f"Refund, as of release {release}.", tier=Tier.IRREVERSIBLE, args=args)
    tools = ToolSet().add(capability, refund)
    budget = Budget("refund", BUDGET, amount="args.cents", key="args.customer")
    return Gate(tools, ledger=url, name="soak", lease=3, guards=[budget, Needs(f"refund(cents>{LARGE})", {"boss": 2})])


def decide_and_run(gate, proposals):
    for proposal in proposals:
        for boss in ("sam", "kim") if proposal.needs else ("sam",):
            with suppress(ProposalError):
                gate.approve(proposal, by=boss, roles=["boss"])


def work(url, effects, approvals, count, release):
    """Hold a batch and approve it. After a start or an outage, first finish what others have left."""
    gate, leftovers = make_gate(url, effects, release), True
    while leftovers or approvals.value < count:
        try:
            if leftovers:
                decide_and_run(gate, gate.pending())
                gate.run_approved()
                leftovers = False
                continue
            # All processes refund the same few customers at a time, so they race for each budget's last room.
            customers = [approvals.value // 280 * 3 + random.randrange(3) for _ in range(BATCH)]
            calls = [{"id": uuid.uuid4().hex, "customer": each, "cents": random.randint(1, 100)} for each in customers]
            held = [result for args in calls for result in gate.run([ToolCall("refund", args)]).held]
            decide_and_run(gate, map(gate.proposal, held))
            approvals.value += max(len(held), 1)
            leftovers = bool(gate.approvals.pauses())
            time.sleep(0.2 * leftovers)
        except LedgerError:
            leftovers = True
            time.sleep(0.2)


def disturb(server, url, start, approvals, count):
    """Replace one worker after another with the next release, now and then during a pause or before a crash."""
    processes, kills, crashes = [start(0) for _ in range(PROCESSES)], 0, 0
    for turn in itertools.count(1):
        time.sleep(random.uniform(1, 5))
        if approvals.value >= count:
            break
        with Approvals(url) as operator:
            if turn % 2:
                operator.pause()
            victim = processes.pop(random.randrange(PROCESSES))
            victim.kill()
            victim.join()
            kills += 1
            processes.append(start(kills))
            time.sleep(0.5)
            operator.resume()
        if turn % 10 == 5:
            server.crash()
            server.start()
            crashes += 1
    for process in processes:
        process.join()
    return kills, crashes


def check(gate, effects):
    lines = [line.split() for line in effects.read_text().splitlines()]
    times, spent, statuses, after = Counter(id for id, *_ in lines), Counter(), Counter(), None
    contracts = {id: contract for id, *_, contract in lines}
    for _, customer, cents, _ in lines:
        spent[customer] += int(cents)
    assert max(times.values()) == 1, "an effect happened twice"
    assert max(spent.values()) <= BUDGET, "a budget was overspent"
    while page := gate.approvals.proposals(after=after, limit=1000):
        for call in page:
            ran = times.pop(call.call.args["id"], 0)
            assert call.status in (("applied", "in_doubt") if ran else ("denied", "in_doubt")), call
            assert not ran or call.call.args["cents"] <= LARGE or len(call.votes) == 2, call
            assert not ran or contracts[call.call.args["id"]] in call.schema["properties"], call
            statuses[call.status.value if call.decided_by else "denied unasked"] += 1
        after = page[-1].id
    assert not times, "an effect has no record"
    is_paused = False
    for event in gate.approvals.log():
        is_paused = {"paused": True, "resumed": False}.get(event.event, is_paused)
        assert not (is_paused and event.event == "started"), "a call started in a pause"
    return dict(statuses)


def main(count):
    # Workers are forked, so that one which replaces another starts at once.
    import holdgate.ledger._ledger  # noqa: F401

    forking, started = multiprocessing.get_context("fork"), time.monotonic()
    with tempfile.TemporaryDirectory() as folder, Postgres(synchronous_commit="off") as server:
        os.environ.update(HOME=folder, XDG_STATE_HOME=folder)
        url, effects, approvals = server.new_ledger(), Path(folder, "effects"), forking.RawValue("q")

        def start(release):
            (process := forking.Process(target=work, args=(url, effects, approvals, count, release))).start()
            return process

        kills, crashes = disturb(server, url, start, approvals, count)
        for release in range(0, kills + 1, 5):  # What a contract's last worker has left waits for another of its kind.
            work(url, effects, approvals, count, release)
        with make_gate(url, effects, 0) as gate:
            while gate.approvals.proposals(["running"], limit=1):
                time.sleep(1)
            statuses = check(gate, effects)
    upsets = f"{kills} kills and deploys, {(kills + 1) // 2} pauses and {crashes} database crashes"
    print(f"{statuses}, with {upsets}, in {time.monotonic() - started:.0f} s")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 100_000)
