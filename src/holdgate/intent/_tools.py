"""A profile's capabilities as tools of the gate."""

import os
from functools import partial
from typing import Any

from holdgate.config._project import project_of
from holdgate.core._call import ToolCall
from holdgate.core._context import Context
from holdgate.core._result import Report
from holdgate.core._tiers import Tier
from holdgate.core.registries._action_sets import ToolSet
from holdgate.core.tools._tool import evolve
from holdgate.intent._answer import explain
from holdgate.intent._argv import command_for
from holdgate.intent._ask import execute, tool_for
from holdgate.intent._git_leaks import GitLeaks
from holdgate.intent._load import load_profile
from holdgate.intent._profile import Operation, Profile
from holdgate.policy._files._secret_values import MaskedStream, mask_for
from holdgate.process._runner import Hearing

_BYTES_FOR_A_MODEL = 30_000


def profile_tools(profile: str | os.PathLike[str]) -> ToolSet:
    """The read-only capabilities of a profile, given by name or path, as tools such as `git_log`."""
    loaded, tools = load_profile(profile), ToolSet()
    for operation in loaded.operations.values():
        if operation.tier is Tier.READ_ONLY:
            handler, check = partial(_handle, loaded, operation), partial(_argv, operation)
            tool = evolve(tool_for(loaded, operation), handler=handler, check=check)
            if loaded.program == "git":  # `Read` rules reach it, as they do an upload, but only git knows the files.
                tool = evolve(tool, premise=GitLeaks(operation), uploads=lambda args: ())
            tools.register(tool)
    return tools


def _argv(operation: Operation, call: ToolCall) -> list[str]:
    return command_for(operation, call.args)


def _handle(profile: Profile, operation: Operation, ctx: Context[Any], call: ToolCall) -> Report:
    argv = _argv(operation, call)
    masked = Hearing(rewriter=partial(MaskedStream, mask_for([ctx.cwd, project_of(ctx.cwd)])))
    end = execute(profile, argv, ctx.cwd, profile.timeout, _BYTES_FOR_A_MODEL, masked)
    note = f"\n[{end.stdout.cut:,} more bytes were cut; ask for less]" if end.stdout.cut else ""
    error = None
    if end.exit_code != 0:
        why = explain(profile, operation, end, profile.timeout, parsed=False)
        error = f"{why}\n{end.spawn_error or end.stderr.text}".strip()
    audit = {"argv": argv, "exit_code": end.exit_code, "truncated": bool(end.stdout.cut)}
    return Report(end.stdout.text + note, error, audit=audit)
