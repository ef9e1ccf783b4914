"""`on_new_message="keep"`, in the loop and in every framework."""

import agents
import pydantic_ai
import pytest
from langchain.agents import AgentState, create_agent
from langchain.tools import ToolRuntime
from langchain_core.messages import ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from holdgate import WiringError
from holdgate.adapters import langchain, openai_agents
from holdgate.adapters import pydantic_ai as pydantic_adapter
from tests.adapters import drivers
from tests.adapters.drivers import HIGH, email
from tests.adapters.test_scenarios import ALL, FOUR


@pytest.fixture(params=FOUR)
def agent(request, desk, inbox):
    driver = request.param(desk, inbox.url, on_new_message="keep")
    driver.thread = "t"
    return driver


def times_heard(end, words):
    return sum(words in text for text in end.heard)


@pytest.mark.parametrize("agent", ALL, indirect=True)
def test_approved_calls_run_before_the_model_is_asked_and_held_ones_wait(agent, desk, inbox):
    end = agent.start([HIGH, email("one"), email("two"), email("three")])
    one, two, three = inbox.pending()
    inbox.approve(one.id)

    end = agent.write_again(end, "Thanks! Any news?")

    assert desk.effects == ["priority 1 high", "email 1 one"]
    assert sorted(text[:4] for text in end.heard) == ["Held", "Held", "sent", "set"]
    assert [proposal.id for proposal in inbox.pending()] == [two.id, three.id]

    inbox.approve(two.id, args={"body": "edited"})
    inbox.reject(three.id, "too soon")
    for _ in range(2):
        end = agent.write_again(end, "And now?")

        assert desk.effects == ["priority 1 high", "email 1 one", "email 1 edited"]
        assert (times_heard(end, "edited"), times_heard(end, "too soon")) == (1, 1)


def test_a_kept_call_that_the_model_sends_again_is_one_call(agent, desk, inbox):
    end = agent.start([email()], [email()])
    end = agent.write_again(end, "Any news?")
    [proposal] = inbox.pending()
    inbox.approve(proposal.id)

    end = agent.resume(end)

    assert (desk.effects, end.paused) == (["email 1 hi"], 0)
    assert not times_heard(agent.write_again(end, "Thanks."), "approval system")


def test_a_kept_call_that_fails_ends_no_run(agent, desk, inbox):
    end = agent.write_again(agent.start([email("bounce")]), "Any news?")
    inbox.approve(inbox.pending()[0].id)

    end = agent.write_again(end, "And now?")

    assert (desk.effects, times_heard(end, "no such mailbox")) == ([], 1)


@pytest.mark.parametrize("agent", FOUR[1:], indirect=True)
def test_another_principals_run_does_not_start_a_kept_call(agent, desk, inbox):
    agent.options["principal"] = "ann"
    end = agent.write_again(agent.start([email()]), "Any news?")
    inbox.approve(inbox.pending()[0].id)

    agent.options["principal"] = "eve"
    agent.write_again(end, "And now?")

    assert desk.effects == []


def test_the_loop_is_resumed_with_the_outcome_or_withdraws_after_all(desk, inbox):
    agent = drivers.Plain(desk, inbox.url, on_new_message="keep")
    end = agent.write_again(agent.start([email("one"), email("two")]), "Any news?")
    one, two = inbox.pending()
    assert end.saved == [one.id, two.id]
    inbox.approve(one.id)

    end = agent.resume(end)
    assert (desk.effects, end.saved, times_heard(end, "sent")) == (["email 1 one"], [two.id], 1)

    inbox.approve(two.id)
    del agent.options["on_new_message"]
    end = agent.write_again(end, "Stop.")
    assert (desk.effects, end.saved, times_heard(end, "Withdrawn")) == (["email 1 one"], [], 1)


def test_a_kept_call_of_the_loop_does_not_wait_for_a_later_one(desk, inbox):
    agent = drivers.Plain(desk, inbox.url, on_new_message="keep")
    end = agent.write_again(agent.start([email("one")], [email("two")]), "One more, please.")
    one, two = inbox.pending()
    inbox.approve(one.id)

    end = agent.resume(end)

    assert (desk.effects, end.saved) == (["email 1 one"], [two.id])
    inbox.reject(two.id)
    assert times_heard(agent.resume(end), "sent") == 1


@pytest.mark.anyio
async def test_a_front_end_of_pydantic_ai_may_put_the_new_message_into_the_history(desk, inbox):
    holdgate = pydantic_adapter.Holdgate(desk.tiers(), on_new_message="keep")
    model, outputs = drivers.pydantic_model(drivers.numbered([[email()]])), [str, pydantic_ai.DeferredToolRequests]
    agent = pydantic_ai.Agent(model, tools=desk.tools(), output_type=outputs, capabilities=[holdgate])
    with holdgate.gate:
        history = (await agent.run("Go.")).all_messages()
        inbox.approve(inbox.pending()[0].id)
        result = await agent.run(message_history=[*history, pydantic_ai.ModelRequest.user_text_prompt("Any news?")])

    said = [part.content[:4] for message in result.all_messages()[2:] for part in message.parts]
    assert (said, desk.effects) == (["sent", "Any ", "Done"], ["email 1 hi"])


@pytest.mark.anyio
async def test_a_session_of_the_agents_sdk_hears_of_a_kept_call(desk, inbox):
    session = agents.SQLiteSession("s")

    async def say(words, *turns):
        model = drivers.agents_model(drivers.numbered(turns))
        agent = agents.Agent("desk", model=model, tools=list(map(agents.function_tool, desk.tools())))
        with openai_agents.Holdgate(agent, desk.tiers(), thread="t", on_new_message="keep").gate:
            await agents.Runner.run(agent, words, session=session)
        return [item["output"][:4] for item in model.calls[-1].input if "output" in item]

    await say("Go.", [email()])
    assert await say("Any news?") == ["Held"]
    inbox.approve(inbox.pending()[0].id)
    assert (await say("And now?"), desk.effects) == (["sent"], ["email 1 hi"])
    session.close()


def test_a_kept_tool_of_langchain_gets_its_runtime_and_changes_the_state(inbox):
    class State(AgentState):
        paid: str

    def pay(runtime: ToolRuntime[str, State]) -> Command:
        """Pay."""
        done = ToolMessage("paid", tool_call_id=runtime.tool_call_id)
        return Command(update={"paid": runtime.context, "messages": [done]})

    holdgate = langchain.Holdgate([pay], {"pay": "irreversible"}, on_new_message="keep")
    model = drivers.langchain_model(drivers.numbered([[("pay", {})]]))
    agent = create_agent(model, [pay], middleware=[holdgate], checkpointer=InMemorySaver(), state_schema=State)
    options = {"config": {"configurable": {"thread_id": "t"}}, "context": "ann"}
    with holdgate.gate:
        agent.invoke({"messages": ["Pay."]}, **options)
        inbox.approve(inbox.pending()[0].id)
        state = agent.invoke({"messages": ["Any news?"]}, **options)

    assert (state["paid"], [message.text[:4] for message in state["messages"]]) == (
        "ann",
        ["Pay.", "", "paid", "Any ", "Done"],
    )


def test_a_wrong_word_or_a_missing_thread_is_refused(agent, desk, inbox):
    agent.options["on_new_message"] = "ignore"
    with pytest.raises(WiringError, match="choose 'withdraw' or 'keep'"):
        agent.start([email()])
    with pytest.raises(WiringError, match="thread"):
        drivers.OpenAIAgents(desk, inbox.url, on_new_message="keep").start([email()])
