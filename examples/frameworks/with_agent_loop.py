"""The help desk on holdgate's own loop. Run it with a model's name: python with_agent_loop.py gpt-5"""

import sys
from typing import Literal

from openai import OpenAI

from holdgate import Gate, Tier, ToolSet
from holdgate.models import AgentLoop, OpenAIChat

tickets, tools = {1: {"subject": "Cannot sign in", "priority": "normal"}}, ToolSet()


@tools.tool(tier=Tier.READ_ONLY, description="Read a ticket.")
def get_ticket(ticket_id: int) -> dict:
    return tickets[ticket_id]


@tools.tool(tier=Tier.REVERSIBLE, description="Set a ticket's priority.")
def set_priority(ticket_id: int, priority: Literal["low", "normal", "high"]) -> None:
    tickets[ticket_id]["priority"] = priority


@tools.tool(tier=Tier.IRREVERSIBLE, description="Email a ticket's customer.")
def send_email(ticket_id: int, body: str) -> None:
    print(f"To the customer of ticket {ticket_id}: {body}")


loop = AgentLoop(gate := Gate(tools), OpenAIChat(OpenAI(), sys.argv[1]))
result = loop.run("Ticket 1 is urgent. Raise its priority, and tell the customer.")
while result.stop == "held":
    for held in result.held:
        (gate.approve if input(f"{held.ask} ") == "y" else gate.reject)(held.id)
    result = loop.resume(result.thread)
print(result.text)
