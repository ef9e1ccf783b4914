"""The help desk on the OpenAI Agents SDK. Run it with a model's name: python with_openai_agents.py gpt-5"""

import sys
from typing import Literal

from agents import Agent, Runner, function_tool

from holdgate.adapters.openai_agents import Holdgate

tickets = {1: {"subject": "Cannot sign in", "priority": "normal"}}


def get_ticket(ticket_id: int) -> dict:
    return tickets[ticket_id]


def set_priority(ticket_id: int, priority: Literal["low", "normal", "high"]) -> None:
    tickets[ticket_id]["priority"] = priority


def send_email(ticket_id: int, body: str) -> None:
    print(f"To the customer of ticket {ticket_id}: {body}")


agent = Agent("desk", model=sys.argv[1], tools=[function_tool(tool) for tool in (get_ticket, set_priority, send_email)])
holdgate = Holdgate(agent, {"get_ticket": "read_only", "set_priority": "reversible", "send_email": "irreversible"})

run = "Ticket 1 is urgent. Raise its priority, and tell the customer."
while (result := Runner.run_sync(agent, run, run_config=holdgate.run_config())).interruptions:
    for held in holdgate.gate.pending():
        (holdgate.gate.approve if input(f"{held.ask} ") == "y" else holdgate.gate.reject)(held.id)
    run = result.to_state()
print(result.final_output)
