"""The help desk on pydantic-ai. Run it with a model's name: python with_pydantic_ai.py openai:gpt-5"""

import sys
from typing import Literal

from pydantic_ai import Agent, DeferredToolRequests

from holdgate.adapters.pydantic_ai import Holdgate

tickets = {1: {"subject": "Cannot sign in", "priority": "normal"}}


def get_ticket(ticket_id: int) -> dict:
    return tickets[ticket_id]


def set_priority(ticket_id: int, priority: Literal["low", "normal", "high"]) -> None:
    tickets[ticket_id]["priority"] = priority


def send_email(ticket_id: int, body: str) -> None:
    print(f"To the customer of ticket {ticket_id}: {body}")


holdgate = Holdgate({"get_ticket": "read_only", "set_priority": "reversible", "send_email": "irreversible"})
tools = [get_ticket, set_priority, send_email]
agent = Agent(sys.argv[1], tools=tools, output_type=[str, DeferredToolRequests], capabilities=[holdgate])

result = agent.run_sync("Ticket 1 is urgent. Raise its priority, and tell the customer.")
while isinstance(held := result.output, DeferredToolRequests):
    answers = held.build_results(approvals={id: input(f"{call['ask']} ") == "y" for id, call in held.metadata.items()})
    result = agent.run_sync(message_history=result.all_messages(), deferred_tool_results=answers)
print(result.output)
