"""One token for many customers: a delegate names each call's principal and thread, and no other client can."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from mcp import MCPError, types

from holdgate import Approvals
from tests.backends.fixtures import Upstream, node_package
from tests.serve.gateway_support import TOKEN, gateway, http_client, over_http, text, ticket
from tests.support import holdgate

pytestmark = [pytest.mark.anyio, pytest.mark.slow]

OTHER_TOKEN = "another-token-for-this-test"
OPTIONS = ("--trust", "--wait", "0", "--token", f"shop={TOKEN},eve={OTHER_TOKEN}")
FOR_ANN = {"holdgate/principal": "ann"}


def test_a_typescript_service_keeps_its_customers_apart():
    Path("node_modules").symlink_to(node_package("@modelcontextprotocol/sdk").parents[1])
    shutil.copy(Path(__file__).with_name("shop_service.mjs"), ".")
    upstream, pipes = Upstream(), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}

    def call(*words):
        print(json.dumps(words), file=service.stdin, flush=True)
        return json.loads(service.stdout.readline())

    with (
        over_http(*OPTIONS, "--delegate", "shop", "--", *upstream.command) as (url, _),
        subprocess.Popen(["node", "shop_service.mjs", url], env=os.environ | {"TOKEN": TOKEN}, **pipes) as service,
        Approvals() as approvals,
    ):
        parties = [("ann", "1"), ("bob", "1"), ("ann", "2"), ("ann/1",), ("ann", "1")]
        *tickets, again = (call("send", {"text": "hi"}, *party)["_meta"]["holdgate/ticket"] for party in parties)
        assert again == tickets[0]
        assert [(each.principal, each.thread) for each in map(approvals.proposal, tickets)] == [
            ("ann", "mcp:ann/1"),
            ("bob", "mcp:bob/1"),
            ("ann", "mcp:ann/2"),
            ("ann/1", "mcp:ann%2F1"),
        ]
        approvals.approve(tickets[0])
        assert "There is no ticket" in call("holdgate_status", {"ticket": tickets[0]}, "bob")["content"][0]["text"]
        assert call("holdgate_status", {"ticket": tickets[0]}, "ann")["content"][0]["text"] == "hi"
    assert upstream.effects == ["send hi"]


async def test_a_delegate_must_name_a_principal_and_no_other_client_may():
    upstream = Upstream()
    unfit = [None, {"holdgate/thread": "1"}, *({"holdgate/principal": name} for name in ("", 7, "a\nb", "a" * 201))]
    with over_http(*OPTIONS, "--delegate", "shop", "--", *upstream.command) as (url, _):
        for mode in ("auto", "legacy"):
            async with http_client(url, TOKEN, mode=mode) as shop, http_client(url, OTHER_TOKEN, mode=mode) as eve:
                for meta in unfit:
                    with pytest.raises(MCPError, match="needs holdgate/principal"):
                        await shop.call_tool("send", {}, meta=meta)
                id = ticket(await shop.call_tool("send", {}, meta=FOR_ANN))
                for meta in (FOR_ANN, {"holdgate/thread": "1"}):
                    with pytest.raises(MCPError, match="--delegate"):
                        await eve.call_tool("holdgate_status", {"ticket": id}, meta=meta)
    async with gateway("--", *upstream.command) as client:
        with pytest.raises(MCPError, match="--delegate"):
            await client.call_tool("send", {}, meta=FOR_ANN)
    with Approvals() as approvals:
        assert ([each.id for each in approvals.pending()], upstream.effects) == ([id], [])


async def test_an_answer_at_a_delegate_is_that_of_the_calls_principal():
    async def agree(context, params):
        return types.ElicitResult(action="accept", content={"approve": True})

    upstream = Upstream()
    with over_http(*OPTIONS, "--delegate", "shop", "--elicit", "--", *upstream.command) as (url, _):
        async with http_client(url, TOKEN, elicitation_callback=agree) as shop:
            result = await shop.call_tool("send", {"text": "hi"}, meta=FOR_ANN)
    with Approvals() as approvals:
        assert (text(result), approvals.proposal(result.meta["holdgate/ticket"]).decided_by) == ("hi", "ann")


def test_a_delegate_that_names_no_token_is_refused():
    done = holdgate("gateway", "--http", *OPTIONS, "--delegate", "shpo", "--", "true")
    assert (done.returncode != 0, "did you mean 'shop'" in done.stderr) == (True, True)
