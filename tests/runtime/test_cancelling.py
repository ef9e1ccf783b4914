"""asyncio's own cancellation, at each moment around a call, leaves nothing `running`."""

import asyncio

import pytest

from holdgate import Capability, ToolCall, ToolSet
from holdgate.ledger._keys import RunKeys
from holdgate.ledger._ledger import Ledger

pytestmark = pytest.mark.anyio


@pytest.fixture
def ran():
    return []


@pytest.fixture
def gate(make_gate, ran):
    async def handle(ctx, call):
        ran.append(call.name)
        if call.args:
            asyncio.get_running_loop().call_soon(asyncio.current_task().cancel)

    schema, tools = {"properties": {"cancel": {}}}, ToolSet()
    for name, tier in (("change", "reversible"), ("send", "irreversible")):
        tools.add(Capability(name, "Do it.", tier=tier, schema=schema), handle)
    return make_gate(tools)


async def cancelled_during(monkeypatch, owner, method, work):
    """Cancel `work` from inside one of the ledger's writes."""
    loop, task, write = asyncio.get_running_loop(), asyncio.ensure_future(work), getattr(owner, method)

    async def cancel():
        task.cancel()

    def interrupted(*args, **options):
        asyncio.run_coroutine_threadsafe(cancel(), loop).result()
        return write(*args, **options)

    with monkeypatch.context() as patch:
        patch.setattr(owner, method, interrupted)
        with pytest.raises(asyncio.CancelledError):
            await task


async def test_the_end_of_a_call_is_recorded_all_the_same(gate, ran):
    id = gate.execute("send", {"cancel": True}).proposal_id

    with pytest.raises(asyncio.CancelledError):
        await asyncio.ensure_future(gate.aapprove(id))

    assert (gate.proposal(id).status, ran) == ("applied", ["send"])


async def test_a_claimed_call_that_never_started_says_so(gate, ran, monkeypatch):
    id = gate.approvals.approve(gate.execute("send").proposal_id).id

    await cancelled_during(monkeypatch, Ledger, "advance", gate.await_for(id, 0))
    await cancelled_during(monkeypatch, Ledger, "add", gate.aexecute("change"))

    assert [(p.status, p.error[:7]) for p in gate.approvals.proposals()] == [("failed", "not run")] * 2
    assert ran == []


async def test_a_key_is_not_left_under_way(gate, ran, monkeypatch):
    await cancelled_during(monkeypatch, RunKeys, "claim", gate.arun([ToolCall("change")], key="k"))

    assert (gate.run([ToolCall("change")], key="k").results[0].status, ran) == ("applied", ["change"])
