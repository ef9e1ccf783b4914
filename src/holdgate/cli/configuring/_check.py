"""`holdgate check`, which shows how a call would be decided."""

import os
import sys
from contextlib import nullcontext
from typing import Annotated, Any

import typer

from holdgate.assemble._for_commands import approvals_from, default_gate_name, names_tools
from holdgate.cli._open_gate import ReportOptions, opened_gate
from holdgate.cli._options import PrincipalOption
from holdgate.cli._output import Styled, complain, emit, fail_unless, say
from holdgate.cli._views import badge, call_text
from holdgate.config._files import read_stream
from holdgate.config._load import Config, load_config
from holdgate.core._call import ToolCall
from holdgate.core._decide import Scope, Verdict
from holdgate.core._errors import ConfigError, WiringError
from holdgate.core._json import parse_json
from holdgate.core._program import Program
from holdgate.core._steps import Judge, judge
from holdgate.core._sync_async import BLOCKING, finish
from holdgate.core._text import nearest, quote
from holdgate.hooks._answer import answer
from holdgate.hooks._installed import installed
from holdgate.hooks._judge import HostJudge, host_subject
from holdgate.hooks._options import HookOptions
from holdgate.policy._policy import configured_policy, rulebook_of
from holdgate.policy._rulebook import Rulebook
from holdgate.policy._rules._agent_tools import KINDS, SELECTORS
from holdgate.policy._settings._gather import gather
from holdgate.policy._suggest import suggest_rule
from holdgate.policy._unknown_names import unknown_rules
from holdgate.runtime._gate import Gate, setup_of
from holdgate.runtime._session import Session
from holdgate.runtime.run._run import GateRun

_BUILT_IN = ("Bash", "Read", "Edit", "Write", "WebFetch")
_HOST_TOOLS = (*_BUILT_IN, "MultiEdit", "NotebookEdit", "Grep", "Glob", "WebSearch", "Agent", "Skill", "TodoWrite")
_THEN = {
    None: "The agent's own rules decide. Claude Code will normally ask, unless its rules or its mode allow the call.",
    "rehearse": "It runs unasked if all that it did can be undone. If it needs the network, it is judged by its text.",
}
_SANDBOXED = "The agent's own rules decide. It will normally run the call unasked, in its sandbox."
_STAND_INS = {"edit": {"old_string": "old", "new_string": "new"}, "write": {"content": ""}}


def check(
    options: ReportOptions,
    tool: Annotated[str, typer.Argument(metavar="TOOL", help="A tool's name, such as Bash or mcp__github__push.")],
    input: Annotated[
        str, typer.Argument(metavar="INPUT", help="A command, path or URL, or the arguments as JSON; - is stdin.")
    ] = "{}",
    cwd: Annotated[str | None, typer.Option(metavar="FOLDER", help="The call's working folder.")] = None,
    thread: Annotated[
        str | None, typer.Option(metavar="NAME", help="Judge it in this thread: its folder and grants.")
    ] = None,
    principal: PrincipalOption = None,
    hook: Annotated[bool, typer.Option("--hook", help="Show what `holdgate hook` would answer instead.")] = False,
) -> None:
    """Show which rule decides a call, and why. Nothing is run."""
    if cwd is not None and not os.path.isdir(cwd):
        raise ConfigError(f"--cwd {quote(cwd)} is not a folder; check the path")
    if " " in tool.strip() and input == "{}":
        raise WiringError(f"{quote(tool)} is no tool's name; for a shell command, put Bash before it")
    here, settings = os.path.abspath(cwd or "."), load_config(options.config or cwd, runs_tools=not hook)
    args, rest = _arguments(tool, read_stream(sys.stdin.buffer, "stdin") if input == "-" else input)
    for folder, waiting in gather(settings).untrusted.items():
        complain(f"{len(waiting)} of the permissions in {folder} do not count until you run `holdgate trust` there")
    if hook:
        _check_hook(tool, args, here, as_json=options.as_json)
        return
    with opened_gate(settings, options.ledger) if names_tools(settings) else nullcontext() as gate:
        rulebook = rulebook_of(gate.policy if gate else configured_policy(settings))
        if gate is None:
            _warn_of_slips(rulebook)
            grants = _grants(settings, options.ledger, thread) if thread else []
            folders = tuple(dict.fromkeys([here, settings.folder] if cwd else [settings.folder]))
            scope = Scope(here, folders, grants=tuple(grants))
        else:
            session = Session(setup_of(gate), thread, cwd, principal=principal)
            session.restore()
            scope = session.scope
        by: Judge[Any]
        if gate is not None and tool in gate.tools:
            by, call = GateRun(session, BLOCKING), ToolCall(tool, {**rest, **args})
        else:
            by, call = HostJudge(rulebook, scope), ToolCall(_host_name(tool, gate), args)
        [(_, entry, call, _, decision)] = finish(judge(by, Program([call]))).calls
        report = by.guarding.reports.get(0) if isinstance(by, GateRun) and by.has_guards else None
        objections, budgets = (report.objections, report.remarks) if report else ([], [])
        guarded = any(objection.enforced for objection in objections)
        suggestion = None if guarded else suggest_rule(rulebook, entry.subject, call.args, scope)
    untried = [objection.text for objection in objections if not objection.enforced]
    details = {"tier": decision.tier.value, "rule": decision.rule, "source": decision.source, "part": decision.part}
    if options.as_json:
        head = {"tool": call.name, "verdict": decision.verdict.value, "reason": decision.reason}
        emit({**head, **details, "suggested_rule": suggestion, "budgets": budgets, "not_enforced": untried})
    else:
        given = {name: value for name, value in call.args.items() if name not in rest}
        say(badge(decision.verdict), call_text(call.name, given))
        lines = [("why", decision.reason), *details.items(), ("to allow", suggestion)]
        lines += [("budget", text) for text in budgets] + [("on trial", text) for text in untried]
        for label, value in lines:
            if value:
                say(Styled(f"  {label:<9}", dim=True), value)
    fail_unless(decision.verdict is not Verdict.DENY)


def _grants(settings: Config, ledger: str | None, thread: str) -> list[str]:
    with approvals_from(settings, ledger) as approvals:
        return approvals.grants(default_gate_name(settings), thread)


def _warn_of_slips(rulebook: Rulebook) -> None:
    """Warn of rules whose names look misspelt.

    With no tools named, any name may be one of a coding agent's. Only a near miss is sure to be a slip.
    """
    for rule in unknown_rules(rulebook, [host_subject(name) for name in _HOST_TOOLS], {}):
        if rule.near_miss:
            complain(f"warning: {rule.message}")


def _arguments(tool: str, text: str) -> tuple[dict[str, Any], dict[str, Any]]:
    """The given arguments, and stand-ins for those that a bare path leaves out."""
    name = tool.casefold()
    key = KINDS[name][1] if name in KINDS else next(iter(SELECTORS.get(name, ())), None)
    try:
        args = parse_json(text)
    except ValueError:
        args = None
    if not isinstance(args, dict):
        if key is None:
            near = nearest(tool, _BUILT_IN)
            cure = f"did you mean {near!r}?" if near else """write them as in '{"amount": 150}'"""
            raise WiringError(f"the arguments of {quote(tool)} are not a JSON object; {cure}")
        return {key: text}, _STAND_INS.get(name, {})
    if _spelled(tool) in _BUILT_IN and not isinstance(args.get(str(key)), str):
        raise WiringError(f"{tool} needs its {key}; write it after the tool's name, in quotes")
    return args, {}


def _spelled(tool: str) -> str:
    return next((name for name in _BUILT_IN if name.casefold() == tool.casefold()), tool)


def _host_name(tool: str, gate: Gate | None) -> str:
    """A tool that no holdgate.toml names: one of a coding agent's, or one of which nothing is known."""
    if tool.casefold() not in KINDS:
        near = nearest(tool, [*_BUILT_IN, *(gate.tools.names() if gate else ())])
        hint = f"; did you mean {near!r}?" if near else ""
        complain(f"{quote(tool)} is not a configured tool, so it is taken to be externally reversible{hint}")
    return _spelled(tool)


def _check_hook(tool: str, args: dict[str, Any], cwd: str, *, as_json: bool) -> None:
    event = {"tool_name": _spelled(tool), "tool_input": args, "cwd": cwd}
    hooks = installed(cwd)
    options = hooks[0].options if hooks else HookOptions([])
    word, why = answer(event, options)
    why = why or "no rule speaks of it, and it is not known to only read"
    if as_json:
        emit({"tool": tool, "answer": word, "reason": f"holdgate: {why}" if word else "the host decides", "why": why})
    else:
        say(Styled(word or "silent", bold=True), ": ", why)
        if then := _SANDBOXED if word is None and options.sandbox else _THEN.get(word):
            say(Styled(then, dim=True))
    fail_unless(word != "deny")
