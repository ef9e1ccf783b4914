"""A small in-memory help desk that counts its effects."""

from datetime import date
from typing import Annotated, Literal

from pydantic import SecretStr

from holdgate import AlwaysMints, Context, Membership, MultiField, ScalarSet, Terminal, Tier, ToolCall, ToolSet


class Desk:
    def __init__(self):
        self.due = {"t-1": date(2026, 8, 21), "t-2": date(2026, 12, 1)}
        self.details = {"title": "Old", "owner": "ops"}
        self.status = "open"
        self.tags = set()
        self.writes = []


def desk_tools():
    tools = ToolSet()

    @tools.tool(tier=Tier.READ_ONLY)
    def get_due(ctx: Context[Desk], task: str) -> date:
        """Read a task's due date."""
        return ctx.state.due[task]

    @tools.tool(tier=Tier.REVERSIBLE, premise=ScalarSet("due", lambda desk, call: desk.due[call.args["task"]]))
    def set_due(ctx: Context[Desk], task: str, due: date) -> None:
        """Set a task's due date."""
        ctx.state.due[task] = due
        ctx.state.writes.append(("set_due", task, str(due)))

    @tools.tool(
        tier=Tier.EXTERNAL_REVERSIBLE,
        premise=MultiField(["title", "owner"], lambda desk, call, field: desk.details[field]),
    )
    def publish(ctx: Context[Desk], title: str | None = None, owner: str | None = None) -> None:
        """Change the public details."""
        ctx.state.details.update(ctx.call.args)
        ctx.state.writes.append(("publish", dict(ctx.call.args)))

    def untag(ctx, call):
        ctx.state.tags.remove(call.args["tag"])
        ctx.state.writes.append(("untag", call.args["tag"]))

    @tools.tool(tier=Tier.REVERSIBLE, premise=Membership("tag", lambda desk, call: desk.tags), undo=untag)
    def add_tag(ctx: Context[Desk], tag: str) -> None:
        """Add a tag."""
        ctx.state.tags.add(tag)
        ctx.state.writes.append(("add_tag", tag))

    @tools.tool(tier=Tier.REVERSIBLE)
    def note(ctx: Context[Desk], text: str) -> None:
        """Add a note."""
        ctx.state.writes.append(("note", text))

    @tools.tool(tier=Tier.IRREVERSIBLE, premise=Terminal(["archived"], lambda desk, call: desk.status))
    def archive(ctx: Context[Desk]) -> None:
        """Archive the project."""
        ctx.state.status = "archived"
        ctx.state.writes.append(("archive",))

    @tools.tool(tier=Tier.IRREVERSIBLE, premise=AlwaysMints())
    def send_email(ctx: Context[Desk], to: str, tone: Literal["warm", "formal"] = "warm") -> str:
        """Send an email."""
        if to == "bounce":
            raise ConnectionRefusedError("no such mailbox")
        ctx.state.writes.append(("send_email", to))
        return f"sent to {to}"

    @tools.tool(tier=Tier.IRREVERSIBLE, ask=lambda call: f"Use {call.args['password']} for {call.args['user']}?")
    def set_password(ctx: Context[Desk], user: str, password: Annotated[SecretStr, "The new one."]) -> str:
        """Set a password."""
        ctx.state.writes.append(("set_password", user, password.get_secret_value()))
        return f"now {password.get_secret_value()}"

    @tools.tool(tier=Tier.READ_ONLY)
    def explode() -> None:
        """Always fails."""
        raise RuntimeError("boom")

    return tools


def set_due(task, due):
    return ToolCall("set_due", {"task": task, "due": due})


def email(to="a@example.com"):
    return ToolCall("send_email", {"to": to})


def statuses(results):
    return [result.status for result in results]
