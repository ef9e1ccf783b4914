"""The Skill tool: instructions kept in folders that have a SKILL.md."""

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from holdgate.builtin._declaring import text, tool
from holdgate.builtin._read import MOST_BYTES, READ
from holdgate.changes._encoding import decode, printable
from holdgate.changes._exact_path import content
from holdgate.core._call import ToolCall
from holdgate.core._context import Context
from holdgate.core._errors import ToolError
from holdgate.core._result import Report
from holdgate.core._text import quote, shorten, suggest, visible
from holdgate.core._tiers import Tier
from holdgate.core.tools._tool import Tool, subject_of
from holdgate.runtime._session import session_of

FILE_NAME = "SKILL.md"
_USUAL_FOLDERS = (".claude/skills", ".agents/skills")
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
_FIELD = re.compile(r"^([\w-]+):[ \t]*(.*)$", re.MULTILINE)
_YES = re.compile(r"""[\s"']*(true|yes|on)\b""", re.IGNORECASE)


class _Skill(NamedTuple):
    description: str
    body: str
    for_models: bool


def skill_tool(folders: Iterable[str | os.PathLike[str]] | None) -> Tool:
    places = None if folders is None else [os.path.abspath(os.path.expanduser(folder)) for folder in folders]
    return tool(
        "Skill",
        "Load a skill: instructions for one kind of task, to be followed next. Without a name it lists the skills.",
        Tier.READ_ONLY,
        {"skill?": text("The skill's name."), "args?": text("Arguments for the skill.")},
        partial(_use, places),
        check=_check,
        uses_thread=True,
    )


def _check(call: ToolCall) -> None:
    if call.arg_str("args") and not call.arg_str("skill"):
        raise ValueError("args is given without skill; name the skill that they are for")


def _use(folders: Sequence[str] | None, ctx: Context[Any], call: ToolCall) -> Report:
    if folders is None:
        roots = [*session_of(ctx).scope.folders, os.path.expanduser("~")]
        folders = [os.path.join(root, folder) for root in roots for folder in _USUAL_FOLDERS]
    found, name, args = _find(folders), call.arg_str("skill"), call.arg_str("args")
    if not name:
        return Report("\n".join(filter(None, (_entry(ctx, *item) for item in found.items()))) or "There are no skills.")
    # Only the exact name will do, since that is what a rule such as Skill(deploy) was compared with.
    if name not in found:
        raise ToolError(f"there is no skill {quote(name)}; {suggest(name, found)}")
    skill = _load(ctx, found[name])
    if not skill.for_models:
        raise ToolError(f"the skill {quote(name)} sets disable-model-invocation, so only a person may start it")
    body = skill.body.replace("$ARGUMENTS", args)
    if args and "$ARGUMENTS" not in skill.body:
        body += f"\n\nArguments: {args}"
    folder = printable(found[name])
    return Report(f"Skill {name}, whose files are in {folder}\n\n{body}", audit={"folder": folder})


def _find(folders: Sequence[str]) -> dict[str, str]:
    """Each skill's folder by its name. The first of a name wins."""
    found: dict[str, str] = {}
    for folder in folders:
        with suppress(OSError):
            for name in sorted(os.listdir(folder)):
                if os.path.isfile(os.path.join(folder, name, FILE_NAME)):
                    found.setdefault(printable(name), os.path.join(folder, name))
    return found


def _entry(ctx: Context[Any], name: str, folder: str) -> str:
    if session_of(ctx).decide_again(ctx.call.name, {"skill": name}).forbidden:
        return ""
    try:
        skill = _load(ctx, folder)
    except ToolError as error:
        return f"{name}: [{error}]"
    return f"{name}: {shorten(' '.join(skill.description.split()), 1024)}" if skill.for_models else ""


def _load(ctx: Context[Any], folder: str) -> _Skill:
    link = os.path.join(folder, FILE_NAME)
    path = os.path.realpath(link)
    try:
        # A cloned repository could otherwise offer a private key as a skill.
        if not path.endswith(".md"):
            raise ToolError("it is a link to something that is not Markdown")
        if (decision := session_of(ctx).decide(subject_of(READ), {"file_path": link})).forbidden:
            raise ToolError(decision.reason)
        if len(data := content(path) or b"") > MOST_BYTES:
            raise ToolError(f"it is larger than {MOST_BYTES >> 10} KiB; move details to other files")
    except (OSError, ToolError) as error:
        raise ToolError(f"cannot load {visible(link)}: {getattr(error, 'strerror', error)}") from None
    whole = re.sub("\r\n?", "\n", printable(decode(data)[0]))
    front = _FRONT_MATTER.match(whole)
    fields, body = (_fields(front[1]), whole[front.end() :].strip()) if front else ({}, whole.strip())
    description = fields.get("description") or body.partition("\n")[0].lstrip("# ")
    hidden = _YES.match(fields.get("disable-model-invocation", ""))
    return _Skill(str(description), body, not hidden)


def _fields(front_matter: str) -> dict[str, str]:
    import yaml

    with suppress(yaml.YAMLError, RecursionError):
        if isinstance(fields := yaml.load(front_matter, yaml.BaseLoader), dict):
            return {name: value for name, value in fields.items() if isinstance(value, str)}
    # Descriptions often hold an unquoted colon, which YAML refuses and other agents forgive.
    return dict(_FIELD.findall(front_matter))
