"""What agents that exist already do with LangChain."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import TodoListMiddleware, ToolRetryMiddleware, wrap_tool_call
from langchain.agents.middleware.human_in_the_loop import HITLRequest
from langchain.agents.structured_output import ToolStrategy
from langchain.tools import ToolRuntime, tool
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import Tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt
from pydantic import TypeAdapter

from holdgate import ScalarSet, WiringError
from holdgate.adapters import Mark
from holdgate.adapters.langchain import Holdgate
from tests.adapters.drivers import DUE, HIGH, ChatModel, Refund, email, langchain_model, numbered

GO, THREAD = {"messages": ["Go."]}, {"configurable": {"thread_id": "t"}}


def build(tools, tiers, *turns, before=(), after=(), **options):
    middleware = [*before, Holdgate(tools, tiers), *after]
    options = {"checkpointer": InMemorySaver(), **options}
    return create_agent(langchain_model(numbered(turns)), tools, middleware=middleware, **options)


def heard(result):
    return [message.text for message in result["messages"] if isinstance(message, ToolMessage)]


def test_mistakes_fail_at_wiring(desk):
    tiers = desk.tiers()
    with pytest.raises(WiringError, match="send_fax: the agent has no such tool"):
        Holdgate(desk.tools(), {**tiers, "send_fax": "irreversible"})
    with pytest.raises(WiringError, match="irreversible"):
        Holdgate(desk.tools(), {**tiers, "send_email": "irreversable"})
    tiers["send_emial"] = tiers.pop("send_email")
    with pytest.raises(WiringError, match="is 'send_emial' a misspelling"):
        Holdgate(desk.tools(), tiers)


def test_a_tool_that_other_middleware_adds_needs_a_tier_too(desk):
    todos = ("write_todos", {"todos": [{"content": "Answer.", "status": "pending"}]})
    with pytest.raises(WiringError, match="write_todos: the tool has no tier"):
        build(desk.tools(), desk.tiers(), [HIGH], after=[TodoListMiddleware()]).invoke(GO, THREAD)
    tiers = {**desk.tiers(), "write_todos": Mark("reversible", optional=True)}

    result = build(desk.tools(), tiers, [todos], after=[TodoListMiddleware()]).invoke(GO, THREAD)

    assert (result["todos"], desk.effects) == (todos[1]["todos"], [])


def test_a_resume_that_names_no_call_approves_nothing(desk, inbox):
    agent = build(desk.tools(), desk.tiers(), [email("one")], [email("two")])
    [first] = agent.invoke(GO, THREAD)["__interrupt__"]

    [again] = agent.invoke(Command(resume={"type": "approve"}), THREAD)["__interrupt__"]
    assert ("must name its call" in again.value["problem"], desk.effects) == (True, [])
    named = Command(resume={"type": "approve", "proposal_id": first.value["proposal_id"], "by": "dana"})
    for _ in range(2):
        [second] = agent.invoke(named, THREAD)["__interrupt__"]

    assert (second.value["args"]["body"], desk.effects) == ("two", ["email 1 one"])
    assert [(each.thread, each.decided_by) for each in inbox.proposals()] == [("t", "dana"), ("t", None)]


@pytest.mark.slow
@pytest.mark.parametrize(
    "answer",
    [True, "yes", {"type": "aprove"}, {"type": "edit"}, {"type": "edit", "edited_action": None}, {"type": "respond"}],
)
def test_an_answer_that_is_not_understood_leaves_the_call_held(answer, desk, inbox):
    agent = build(desk.tools(), desk.tiers(), [email()])
    [pause] = agent.invoke(GO, THREAD)["__interrupt__"]

    [pause] = agent.invoke(Command(resume={pause.id: answer}), THREAD)["__interrupt__"]
    assert (bool(pause.value["problem"]), len(inbox.pending())) == (True, 1)
    result = agent.invoke(Command(resume={pause.id: {"type": "respond", "message": "call them"}}), THREAD)

    assert ("call them" in heard(result)[0], desk.effects) == (True, [])


def test_a_schemas_validator_stops_the_whole_turn_and_structured_output_works(desk):
    @tool(args_schema=Refund)
    def refund(cents):
        """Refund."""
        desk.write(f"refund {cents}")

    turns = [HIGH, ("refund", {"cents": 999})], [("refund", {"cents": 9}), ("Refund", {"cents": 9})]
    tiers = {**desk.tiers(), "refund": "reversible"}

    result = build([*desk.tools(), refund], tiers, *turns, response_format=ToolStrategy(Refund)).invoke(GO, THREAD)

    assert (desk.effects, result["structured_response"]) == (["refund 9"], Refund(cents=9))
    assert "too much" in heard(result)[1]


def test_the_runtime_is_injected_and_premises_get_its_context():
    @tool(response_format="content_and_artifact")
    def paint(colour: str, runtime: ToolRuntime[list]) -> tuple:
        """Paint."""
        runtime.context.append(colour)
        return "painted", {"coats": 1}

    mark = Mark("reversible", premise=ScalarSet("colour", lambda colours, call: colours[-1]))
    turns = [("paint", {"colour": "red"})] * 2, [("paint", {"colour": "blue", "runtime": {}})]

    result = build([paint], {"paint": mark}, *turns).invoke(GO, THREAD, context=(colours := ["white"]))

    assert (colours, result["messages"][2].artifact) == (["white", "red"], {"coats": 1})
    assert [text[:7] for text in heard(result)] == ["painted", "Dropped", "Invalid"]


@pytest.mark.parametrize("place", ["before", "after"])
def test_retrying_middleware_starts_an_approved_call_only_once(place, desk, inbox):
    def send() -> None:
        """Send."""
        desk.write("sent")
        raise RuntimeError("the mailbox is full")

    agent = build([send], {"send": "irreversible"}, [("send", {})], **{place: [ToolRetryMiddleware(initial_delay=0)]})
    agent.invoke(GO, THREAD)
    inbox.approve(inbox.pending()[0].id)

    agent.invoke(None, THREAD)

    assert (desk.effects, inbox.proposals()[0].status) == (["sent"], "failed")


def test_other_middleware_may_change_a_call_before_the_gate_and_not_after(desk, inbox):
    @wrap_tool_call
    def sign(request, handler):
        return handler(request.override(tool_call={**request.tool_call, "args": email("signed")[1]}))

    early, late = (build(desk.tools(), desk.tiers(), [email()], **{place: [sign]}) for place in ("before", "after"))
    for agent in (early, late):
        agent.invoke(GO, THREAD)
    assert [inbox.approve(proposal.id).call.args["body"] for proposal in inbox.pending()] == ["signed", "hi"]

    early.invoke(None, THREAD)
    with pytest.raises(WiringError, match="list Holdgate last"):
        late.invoke(None, THREAD)
    assert desk.effects == ["email 1 signed"]


def test_a_tool_of_one_string_takes_the_argument_that_the_model_is_shown(desk):
    agent = build([Tool("note", desk.write, "Add a note.")], {"note": "reversible"}, [("note", {"__arg1": "hi"})])

    agent.invoke(GO, THREAD)

    assert desk.effects == ["hi"]


def test_a_reply_that_was_cut_off_runs_nothing(desk):
    model, tools = langchain_model(numbered([[DUE]]), finish_reason="length"), desk.tools()

    result = create_agent(model, tools, middleware=[Holdgate(tools, desk.tiers())]).invoke(GO)

    assert (desk.effects, "cut off" in heard(result)[0]) == ([], True)


def test_only_a_read_may_pause_by_itself():
    def ask() -> str:
        """Ask."""
        return interrupt("Which?")

    with pytest.raises(WiringError, match="remove that pause"):
        build([ask], {"ask": "reversible"}, [("ask", {})]).invoke(GO, THREAD)
    (agent := build([ask], {"ask": "read_only"}, [("ask", {})])).invoke(GO, THREAD)

    assert heard(agent.invoke(Command(resume="That."), THREAD)) == ["That."]


def test_the_format_of_langchains_own_middleware_shows_and_decides_a_call(desk):
    agent = build(desk.tools(), desk.tiers(), [email()])
    [pause] = agent.invoke(GO, THREAD)["__interrupt__"]
    [shown] = TypeAdapter(HITLRequest).validate_python(pause.value)["action_requests"]
    edit = {"type": "edit", "edited_action": {"name": shown["name"], "args": {**shown["args"], "body": "edited"}}}

    [pause] = agent.invoke(Command(resume={pause.id: {"decisions": [edit, edit]}}), THREAD)["__interrupt__"]
    assert ("exactly one decision" in pause.value["problem"], desk.effects) == (True, [])
    agent.invoke(Command(resume={pause.id: {"decisions": [edit]}}), THREAD)

    assert desk.effects == ["email 1 edited"]


def test_a_repeated_id_is_also_replaced_in_the_content_and_in_a_structured_responses_answer(desk):
    calls = [{"id": "0", "name": name, "args": args} for name, args in (HIGH, DUE, ("Refund", {"cents": 9}))]
    blocks = [{"type": "tool_use", "id": "0", "name": call["name"], "input": call["args"]} for call in calls]
    model = ChatModel(messages=iter([AIMessage(["Well.", *blocks], tool_calls=calls)]))
    middleware = [Holdgate(desk.tools(), desk.tiers())]

    result = create_agent(model, desk.tools(), middleware=middleware, response_format=ToolStrategy(Refund)).invoke(GO)

    _, reply, *answers = result["messages"]
    ids = {"set_priority": "0", "set_due": "0_2", "Refund": "0_3"}
    assert {block["name"]: block["id"] for block in reply.content[1:]} == ids
    assert {answer.name: answer.tool_call_id for answer in answers} == ids
    assert desk.effects == ["priority 1 high", "due 1 21.08."]
