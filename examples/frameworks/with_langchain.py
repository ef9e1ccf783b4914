"""The help desk on LangChain. Run it with a model's name: python with_langchain.py openai:gpt-5"""

import sys
from typing import Literal

from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from holdgate.adapters.langchain import Holdgate

tickets = {1: {"subject": "Cannot sign in", "priority": "normal"}}


def get_ticket(ticket_id: int) -> dict:
    """Read a ticket."""
    return tickets[ticket_id]


def set_priority(ticket_id: int, priority: Literal["low", "normal", "high"]) -> None:
    """Set a ticket's priority."""
    tickets[ticket_id]["priority"] = priority


def send_email(ticket_id: int, body: str) -> None:
    """Email a ticket's customer."""
    print(f"To the customer of ticket {ticket_id}: {body}")


tools, step = [get_ticket, set_priority, send_email], {"messages": ["Ticket 1 is urgent. Raise it, and tell them."]}
holdgate = Holdgate(tools, {"get_ticket": "read_only", "set_priority": "reversible", "send_email": "irreversible"})
agent = create_agent(sys.argv[1], tools, middleware=[holdgate], checkpointer=InMemorySaver())

while held := (result := agent.invoke(step, {"configurable": {"thread_id": "1"}})).get("__interrupt__"):
    step = Command(resume={i.id: {"type": "approve" if input(i.value["ask"]) == "y" else "reject"} for i in held})
print(result["messages"][-1].text)
