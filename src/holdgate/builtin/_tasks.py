"""The task tools: a to-do list that lives in the thread's memory.

They change nothing but the agent's own notes, so they count as read-only, and a plan can be drawn up in `plan` mode.
"""

from collections.abc import Callable, Mapping
from copy import deepcopy
from graphlib import CycleError, TopologicalSorter
from typing import Any

from holdgate.builtin._declaring import Schema, filled, several, text, tool
from holdgate.core._call import ToolCall
from holdgate.core._context import Context
from holdgate.core._errors import ToolError
from holdgate.core._json import thaw, to_text
from holdgate.core._result import Report
from holdgate.core._text import listing, quote
from holdgate.core._tiers import Tier
from holdgate.core.tools._tool import Handler, Tool
from holdgate.runtime._session import session_of

MOST_TASKS = 1000
_KEY = "tasks"
_NONE: dict[str, Any] = {"last": 0, "tasks": {}}
_FIELDS = ("subject", "description", "activeForm", "status", "owner")

Tasks = dict[str, dict[str, Any]]


def _change(ctx: Context[Any], change: Callable[[dict[str, Any]], object]) -> dict[str, Any]:
    def on_a_copy(old: Any) -> Any:
        change(board := deepcopy(old or _NONE))
        return board

    board: dict[str, Any] = session_of(ctx).update(_KEY, on_a_copy)
    return board


def _tasks(ctx: Context[Any]) -> Tasks:
    tasks: Tasks = (session_of(ctx).recall(_KEY) or _NONE)["tasks"]
    return tasks


def _id(tasks: Tasks, given: str) -> str:
    if (id := given.strip().removeprefix("#")) not in tasks:
        raise ToolError(f"there is no task {quote(given)}; the ids are: {listing(tasks) or 'none yet'}")
    return id


def _set(tasks: Tasks, id: str, call: ToolCall) -> None:
    task = tasks[id]
    task.update({name: call.args[name] for name in _FIELDS if name in call.args})
    merged = {**task["metadata"], **thaw(call.args.get("metadata", {}))}
    task["metadata"] = {name: value for name, value in merged.items() if value is not None}
    for other in call.arg_list("addBlockedBy"):
        _block(tasks, id, _id(tasks, other))
    for other in call.arg_list("addBlocks"):
        _block(tasks, _id(tasks, other), id)


def _block(tasks: Tasks, id: str, blocker: str) -> None:
    if blocker not in tasks[id]["blockedBy"]:
        tasks[id]["blockedBy"].append(blocker)
    try:
        TopologicalSorter({key: task["blockedBy"] for key, task in tasks.items()}).prepare()
    except CycleError:
        raise ToolError(f"task {id} cannot wait for task {blocker}, since it would then wait for itself") from None


def _line(tasks: Tasks, id: str) -> str:
    task = tasks[id]
    waiting = [f"#{other}" for other in task["blockedBy"] if tasks[other]["status"] != "completed"]
    owner = f" (owner: {task['owner']})" if task.get("owner") else ""
    blocked = f" (blocked by {', '.join(waiting)})" if waiting else ""
    return f"#{id} [{task['status']}] {task['subject']}{owner}{blocked}"


def _create(ctx: Context[Any], call: ToolCall) -> Report:
    def add(board: dict[str, Any]) -> None:
        if len(board["tasks"]) >= MOST_TASKS:
            raise ToolError(f"there are {MOST_TASKS:,} tasks already; set the status of finished ones to deleted")
        board["last"] += 1
        board["tasks"][str(board["last"])] = {"status": "pending", "metadata": {}, "blockedBy": []}
        _set(board["tasks"], str(board["last"]), call)

    board = _change(ctx, add)
    id = str(board["last"])
    return Report(f"Created task {_line(board['tasks'], id)}", audit={"task_id": id})


def _update(ctx: Context[Any], call: ToolCall) -> str:
    id, deleting = _id(_tasks(ctx), call.arg_str("taskId")), call.arg_str("status") == "deleted"

    def update(board: dict[str, Any]) -> None:
        tasks = board["tasks"]
        _set(tasks, _id(tasks, id), call)
        if deleting:
            del tasks[id]
            for task in tasks.values():
                task["blockedBy"] = [other for other in task["blockedBy"] if other != id]

    tasks = _change(ctx, update)["tasks"]
    return f"Deleted task #{id}" if deleting else f"Updated task {_line(tasks, id)}"


def _get(ctx: Context[Any], call: ToolCall) -> str:
    """Show one task in full, or without an id all in a list."""
    tasks = _tasks(ctx)
    if not call.arg_str("taskId"):
        return "\n".join(_line(tasks, id) for id in sorted(tasks, key=int)) or "There are no tasks."
    id = _id(tasks, call.arg_str("taskId"))
    details = {
        "activeForm": tasks[id].get("activeForm"),
        "blocks": ", ".join(f"#{other}" for other in tasks if id in tasks[other]["blockedBy"]),
        "metadata": tasks[id]["metadata"] and to_text(tasks[id]["metadata"]),
    }
    lines = [f"{name}: {value}" for name, value in details.items() if value]
    return "\n".join(filter(None, [_line(tasks, id), tasks[id]["description"], *lines]))


def _tool(name: str, description: str, arguments: Mapping[str, Schema], handler: Handler) -> Tool:
    return tool(name, description, Tier.READ_ONLY, arguments, handler, uses_thread=True)


_SUBJECT, _DESCRIPTION = filled("A short title."), text("What is to be done.")
_SHARED = {
    "activeForm?": text("The title while it is under way, such as 'Running tests'."),
    "metadata?": {"type": "object", "description": "Anything else to keep. A null removes a key."},
    "addBlockedBy?": several({"type": "string"}, "Ids of the tasks that must be completed first."),
}

TASK_TOOLS = (
    _tool(
        "TaskCreate",
        "Add a task to this conversation's to-do list.",
        {"subject": _SUBJECT, "description": _DESCRIPTION, **_SHARED},
        _create,
    ),
    _tool("TaskGet", "Show one task in full.", {"taskId?": text("Its id. Without one, all are listed.")}, _get),
    _tool("TaskList", "List this conversation's tasks.", {}, _get),
    _tool(
        "TaskUpdate",
        "Change a task's status or details, or delete it.",
        {
            "taskId": filled("Its id."),
            "status?": text("Its new status.", enum=["pending", "in_progress", "completed", "deleted"]),
            "subject?": _SUBJECT,
            "description?": _DESCRIPTION,
            "owner?": text("Who works on it."),
            **_SHARED,
            "addBlocks?": several({"type": "string"}, "Ids of the tasks that must wait for this one."),
        },
        _update,
    ),
)
