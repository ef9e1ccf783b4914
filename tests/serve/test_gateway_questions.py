"""What servers ask of their clients passes through the gateway, and so does the gateway's own question."""

import asyncio
import getpass
from pathlib import Path

import pytest
from mcp import MCPError, types

from holdgate import Approvals
from holdgate.config._trust import set_trust
from tests.backends.fixtures import filesystem_server
from tests.backends.mcp_servers import Asking, scripted
from tests.serve.gateway_support import ERAS, gateway, http_client, names, over_http, redeem, soon, status, text, ticket
from tests.support import holdgate

pytestmark = [pytest.mark.anyio, pytest.mark.slow]
EVERYTHING = {"ask": ["roots", "sampling", "elicitation"]}
TOKENS = {"ann": "a-token-for-ann-only", "bob": "a-token-for-bob-only"}
NAMED = ",".join(f"{name}={token}" for name, token in TOKENS.items())


class Person:
    """The callbacks of a client. `says` are the answers to the gateway's own questions, in turn."""

    def __init__(self, name="ann", says=()):
        self.name, self.root, self.says = name, f"file:///{name}", list(says)
        self.asked, self.log = [], []

    def offers(self):
        async def roots(context):
            return types.ListRootsResult(roots=[types.Root(uri=self.root)])

        async def sample(context, params):
            return types.CreateMessageResult(role="assistant", content=types.TextContent(text="sampled"), model="m")

        async def elicit(context, params):
            self.asked.append(params.message)
            if not params.message.startswith("holdgate:"):
                return types.ElicitResult(action="accept", content={"name": self.name})
            action, content = await answer() if callable(answer := self.says.pop(0)) else answer
            return types.ElicitResult(action=action, content=content)

        async def log(params):
            self.log.append(params.data)

        return {
            "list_roots_callback": roots,
            "sampling_callback": sample,
            "elicitation_callback": elicit,
            "logging_callback": log,
        }


@ERAS
@pytest.mark.parametrize("era", ["--handshake", "--stateless"])
async def test_questions_and_logs_pass_in_both_eras_and_between_them(mode, era):
    upstream, person = Asking(era), Person()
    command = ("--trust", "--wait", 0, "--", *upstream.command)
    async with gateway(*command, mode=mode, log_level="warning", **person.offers()) as client:
        if mode == "legacy":
            level = types.SetLevelRequest(params=types.SetLevelRequestParams(level="warning"))
            await client.session.send_request(level, types.EmptyResult)
        assert text(await client.call_tool("offers")) == "elicitation roots sampling"
        assert text(await client.call_tool("look", EVERYTHING)) == "file:///ann sampled ann"
        assert text(await client.call_tool("only_with_forms")) == ""
        assert (await client.get_prompt("greet")).messages[0].content.text == "ann"
        await soon(lambda: len(person.log) >= 3)
        assert person.log == ["offers at error", "look at error", "only_with_forms at error"]

        # An approved call starts while no request is open, and its questions still find the client.
        id = ticket(await client.call_tool("send", EVERYTHING))
        Approvals().approve(id)
        await soon(lambda: Approvals().proposal(id).status != "approved")
        assert text(await redeem(client, id)) == "file:///ann sampled ann"

    assert (upstream.effects, person.asked) == (["send file:///ann sampled ann"], ["Name?"] * 3)
    assert {event.run_id for event in Approvals().log()} == {Approvals().proposal(id).run_id}
    # Only a server that refuses the client's own era is started a second time.
    assert upstream.starts == (2 if (mode, era) == ("legacy", "--stateless") else 1)


@ERAS
async def test_a_server_is_not_promised_what_the_client_lacks(mode):
    upstream = Asking()
    async with gateway("--tier", "*=read_only", "--", *upstream.command, mode=mode) as client:
        assert (text(await client.call_tool("offers")), "only_with_forms" in await names(client)) == ("", False)
        assert "https://example.com/sign-in" in text(await client.call_tool("sign_in"))
        if mode == "legacy":
            assert "does not offer roots" in text(await client.call_tool("send", EVERYTHING))
        else:
            with pytest.raises(MCPError) as caught:
                await client.call_tool("send", EVERYTHING)
            assert (caught.value.code, caught.value.data) == (-32021, {"requiredCapabilities": {"roots": {}}})
    assert upstream.effects == []


async def test_a_call_of_several_rounds_is_decided_once_and_no_round_can_be_replayed():
    upstream = Asking()
    set_trust(".", True)
    Path("holdgate.toml").write_text(
        'permissions.allow = ["send"]\n[[guards]]\nkind = "rate"\ntools = "send"\nlimit = 1\nper = "1h"'
    )
    args, answer = {"ask": ["elicitation"] * 2}, {"elicitation": {"action": "accept", "content": {"name": "ann"}}}
    async with gateway("--tier", "send=reversible", "--", *upstream.command, **Person().offers()) as client:

        def send(state=None, args=args):
            answers = state and answer
            return client.session.call_tool(
                "send", args, input_responses=answers, request_state=state, allow_input_required=True
            )

        first = (await send()).request_state
        with pytest.raises(MCPError, match="for another request"):
            await send(first, {"ask": []})
        second = (await send(first)).request_state
        assert text(await send(second)) == "ann ann"
        for state in (first, second, "[]"):
            with pytest.raises(MCPError, match="nothing was run"):
                await send(state)
        assert status(await send()) == "denied"
    assert upstream.effects == ["send ann ann"]


async def test_changed_roots_and_a_sign_in_url_reach_the_other_side():
    person = Person()
    async with gateway("--trust", "--", *Asking().command, mode="legacy", **person.offers()) as client:
        assert text(await client.call_tool("remembered")) == "file:///ann"
        person.root = "file:///moved"
        await client.session.send_notification(types.RootsListChangedNotification())
        async with asyncio.timeout(30):
            while text(await client.call_tool("remembered")) != "file:///moved":
                await asyncio.sleep(0.05)
        with pytest.raises(MCPError) as caught:
            await client.call_tool("sign_in")
    assert (caught.value.code, caught.value.data["elicitations"][0]["url"]) == (-32042, "https://example.com/sign-in")


@ERAS
async def test_the_real_filesystem_server_works_in_the_clients_roots(mode, tmp_path):
    person = Person()
    person.root = tmp_path.as_uri()
    async with gateway("--trust", "--", filesystem_server(), mode=mode, **person.offers()) as client:
        assert str(tmp_path) in text(await client.call_tool("list_allowed_directories"))


@pytest.mark.parametrize("restarts", [False, True])
async def test_a_late_approval_runs_in_the_roots_of_its_call_though_nobody_comes_for_it(restarts, tmp_path):
    person, first, second = Person(), tmp_path / "first", tmp_path / "second"
    first.mkdir(), second.mkdir()
    person.root = first.as_uri()

    def start():
        return gateway("--trust", "--wait", "0", "--", filesystem_server(), tmp_path, **person.offers())

    async def approve_and_look(client):
        Approvals().approve(id)
        await soon(lambda: Approvals().proposal(id).status == "applied")
        assert str(second) in text(await client.call_tool("list_allowed_directories"))

    async with start() as client:
        id = ticket(await client.call_tool("write_file", {"path": "a.txt", "content": "hello"}))
        person.root = second.as_uri()
        if not restarts:
            await client.call_tool("list_allowed_directories")
            await approve_and_look(client)
    if restarts:
        async with start() as client:
            await approve_and_look(client)
    assert list(tmp_path.rglob("a.txt")) == [first / "a.txt"]


async def test_a_late_approval_does_not_wait_for_roots_that_its_call_never_had(tmp_path):
    words, path = ("--trust", "--wait", "0", "--", filesystem_server(), tmp_path), tmp_path / "a.txt"
    async with gateway(*words) as client:
        id = ticket(await client.call_tool("write_file", {"path": str(path), "content": "hello"}))
    async with gateway(*words, **Person().offers()):
        Approvals().approve(id)
        await soon(lambda: Approvals().proposal(id).status == "applied")
    assert path.read_text() == "hello"


async def test_a_late_approval_tells_a_stateless_server_the_roots_of_its_call():
    upstream = Asking("--stateless")
    async with gateway("--trust", "--wait", "0", "--", *upstream.command, **Person().offers()) as client:
        Approvals().approve(ticket(await client.call_tool("send", {"ask": ["roots"]})))
        await soon(lambda: upstream.effects)
    assert upstream.effects == ["send file:///ann"]


async def test_over_http_each_principal_has_its_own_tickets_roots_and_questions():
    upstream, ann, bob = Asking("--handshake"), Person("ann"), Person("bob")
    with over_http("--token", NAMED, "--trust", "--wait", "0", "--", *upstream.command) as (url, _):
        async with (
            http_client(url, TOKENS["ann"], mode="legacy", **ann.offers()) as anns,
            http_client(url, TOKENS["bob"], **bob.offers()) as bobs,
        ):
            looks = await asyncio.gather(*(client.call_tool("look", EVERYTHING) for client in (anns, bobs)))
            assert list(map(text, looks)) == ["file:///ann sampled ann", "file:///bob sampled bob"]
            assert text(await anns.call_tool("only_with_forms")) == ""

            args = {"ask": ["elicitation"]}
            hers, his = [ticket(await client.call_tool("send", args)) for client in (anns, bobs)]
            assert [(p.id, p.principal, p.thread) for p in Approvals().pending()] == [
                (hers, "ann", "mcp:ann"),
                (his, "bob", "mcp:bob"),
            ]
            Approvals().approve(hers)
            await soon(lambda: upstream.effects)
            assert "no ticket" in text(await redeem(bobs, hers))
            assert ticket(await bobs.call_tool("send", args)) == his
            assert text(await redeem(anns, hers)) == "ann"

            async with http_client(url, TOKENS["ann"]) as plain:
                assert "only_with_forms" not in await names(plain)
    assert (upstream.effects, ann.asked, bob.asked) == (["send ann"], ["Name?"] * 2, ["Name?"])


async def test_an_approved_call_is_finished_though_the_client_whose_connection_it_uses_leaves():
    upstream, person = Asking(), Person()
    (busy := upstream.folder / "busy").touch()
    with over_http("--trust", "--wait", "0", "--", *upstream.command) as (url, token):
        async with http_client(url, token, mode="legacy", **person.offers()) as client:
            id = ticket(await client.call_tool("send", {"ask": ["roots"]}))
            Approvals().approve(id)
            await soon(lambda: "send at error" in person.log)
        await asyncio.sleep(3)  # By now, a server that was told to stop has been stopped.
        busy.unlink()
        await soon(lambda: Approvals().proposal(id).status != "running")
    assert (Approvals().proposal(id).status, upstream.effects) == ("applied", ["send file:///ann"])


async def test_a_server_that_cannot_run_twice_is_shared():
    with over_http("--trust", "--", *Asking("--handshake", "--alone").command) as (url, token):
        async with http_client(url, token, mode="legacy", **Person().offers()) as client:
            answer = await client.call_tool("offers")
    assert (answer.is_error, text(answer)) == (False, "")


YES, NO = ("accept", {"approve": True}), ("accept", {"approve": False, "note": "not today"})


@ERAS
async def test_only_a_yes_at_the_client_approves_a_held_call(mode):
    async def too_late():
        Approvals().reject(Approvals().pending()[0].id, "the reviewer was first")
        return YES

    upstream = Asking()
    person = Person(says=[NO, ("decline", None), too_late, ("accept", {}), ("cancel", None), YES])
    args = {"ask": ["elicitation"]}
    async with gateway("--elicit", "--", *upstream.command, mode=mode, **person.offers()) as client:
        refused = [await client.call_tool("send", args) for _ in range(3)]
        assert list(map(status, refused)) == ["rejected"] * 3
        assert ("not today" in text(refused[0]), "reviewer was first" in text(refused[2])) == (True, True)
        id, again = [ticket(await client.call_tool("send", args)) for _ in range(2)]
        assert (again, upstream.effects) == (id, [])
        assert text(await client.call_tool("send", args)).startswith("ann")

    assert (upstream.effects, Approvals().proposal(id).decided_by) == (["send ann"], getpass.getuser())
    assert ('ask: ["elicitation"]' in person.asked[0], person.says) == (True, [])


async def test_nobody_is_asked_unless_the_operator_opts_in_and_no_answer_can_be_sent_ahead():
    upstream, person = Asking(), Person(says=[("cancel", None)])
    ahead = {"holdgate_approval": {"action": "accept", "content": {"approve": True}}}
    words = "{tool} waits as {ticket}; see {} in the desk."
    async with gateway("--wait", 0, "--held-text", words, "--", *upstream.command, **person.offers()) as client:
        held = await client.call_tool("send", input_responses=ahead)
        assert (text(held), person.asked) == (f"send waits as {ticket(held)}; see {{}} in the desk.", [])
    async with gateway("--elicit", "--", *upstream.command, **person.offers()) as client:
        assert ticket(await client.call_tool("send", input_responses=ahead)) == ticket(held)
    assert upstream.effects == []


async def test_a_yes_at_the_client_fills_only_the_role_of_the_principal():
    upstream, person = Asking(), Person(says=[YES])
    set_trust(".", True)
    Path("holdgate.toml").write_text("""
        gateway = {elicit = true, wait = 0}
        reviewers.ann.roles = ["supervisor"]
        guards = [
            {kind = "needs", tools = "send", needs = {principal = 1, supervisor = 1}},
            {kind = "needs", tools = "look", needs = {supervisor = 1}},
        ]
    """)
    with over_http("--token", NAMED, "--", *upstream.command) as (url, _):
        async with http_client(url, TOKENS["ann"], **person.offers()) as client:
            ticket(await client.call_tool("look"))
            id, again = [ticket(await client.call_tool("send")) for _ in range(2)]
            assert (again, len(person.asked), upstream.effects) == (id, 1, [])
            assert Approvals().proposal(id).still_needed == {"supervisor": 1}
            Approvals().approve(id, by="sam", roles=["supervisor"])
            assert not (await redeem(client, id)).is_error
    assert upstream.effects == ["send"]


async def test_a_pin_covers_the_tools_that_only_some_clients_are_shown():
    command = ("--trust", "--", *Asking("--handshake").command)
    assert (await asyncio.to_thread(holdgate, "pin", *command)).returncode == 0
    async with gateway("--wait", 0, *command, **Person().offers()) as client:
        assert not (await client.call_tool("only_with_forms")).is_error


def test_a_held_text_with_an_unknown_field_is_refused():
    done = holdgate("gateway", "--held-text", "See {tikcet}.", "--", *scripted())
    assert (done.returncode, "did you mean 'ticket'" in done.stderr) == (2, True)
