"""Answering a request: reading it, judging its call as the gate would, and running its command."""

import os
from collections.abc import Mapping
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

from holdgate.core._call import ToolCall
from holdgate.core._errors import InvalidProgram, WiringError
from holdgate.core._program import Program
from holdgate.core._steps import judge
from holdgate.core._sync_async import finish
from holdgate.core._text import quote
from holdgate.core._tiers import Tier
from holdgate.core.contracts._capability import Arg, Capability
from holdgate.core.registries._plan import PlainJudge
from holdgate.core.tools._catalog import Catalog
from holdgate.core.tools._tool import Tool
from holdgate.intent._answer import Answer, record
from holdgate.intent._argv import command_for
from holdgate.intent._choose import choose
from holdgate.intent._facts import Facts, Lookup
from holdgate.intent._grammar import ParsedRequest
from holdgate.intent._load import load_profile
from holdgate.intent._profile import Operation, Profile, Refusal, tool_name
from holdgate.intent._tokens import tokenize

if TYPE_CHECKING:
    from holdgate.process._runner import Finished, Hearing

LONGEST_REQUEST = 10_000
_OUTPUT_LIMIT = 32 * 1024 * 1024


def ask(
    request: str,
    profile: str | os.PathLike[str],
    *,
    dry_run: bool = False,
    cwd: str | os.PathLike[str] | None = None,
    timeout: float | None = None,
) -> Answer:
    """Turn a request into one read-only command of a profile, given by name or path, and run it.

    No request raises: a refusal is an `Answer` too. A faulty profile raises `ConfigError`.
    """
    if timeout is not None and not timeout > 0:
        raise WiringError(f"the timeout is {timeout}; give a number of seconds above zero")
    loaded, folder = load_profile(profile), None if cwd is None else os.fspath(cwd)
    if folder and not dry_run and not os.path.isdir(folder):
        raise WiringError(f"{quote(folder)} is not a folder; give the one in which the command should run")
    try:
        reading = _read(loaded, request, folder)
        operation, facts = choose(loaded, reading)
        argv = _gate(loaded, operation, _arguments(loaded, operation, facts, folder))
    except Refusal as refusal:
        answer = Answer(loaded, request, refusal.status, refusal.explanation)
        answer.error_code, answer.capability_id = refusal.code, refusal.capability_id
        return answer
    answer = Answer(loaded, request, "planned", "the command was planned and, as this is a dry run, not started")
    answer.capability_id, answer.argv = operation.id, argv
    answer.network = next(iter(reading.facts.get("network", ())), None)
    if not dry_run:
        seconds = timeout or loaded.timeout
        record(answer, operation, execute(loaded, argv, folder, seconds, _OUTPUT_LIMIT), seconds)
    return answer


def _read(profile: Profile, request: str, cwd: str | None) -> ParsedRequest:
    if len(request) > LONGEST_REQUEST:
        why = f"the request is longer than {LONGEST_REQUEST:,} characters; ask for one thing in a sentence"
        raise Refusal("unrecognised_request", why)
    return profile.grammar.read(tokenize(request, profile.program), cwd or ".")


def _arguments(profile: Profile, operation: Operation, facts: Facts, cwd: str | None) -> dict[str, Any]:
    """The arguments of the call that these facts ask for."""
    args: dict[str, Any] = {}
    for name, given in facts.items():
        argument = operation.args[name]
        values = [_look_up(profile, value, cwd) if isinstance(value, Lookup) else value for value in given]
        args[name] = True if argument.type == "switch" else values if argument.many or not values else values[0]
    return args


def _gate(profile: Profile, operation: Operation, args: Mapping[str, Any]) -> list[str]:
    """Verify and decide the request's call as any other. Only then is its argv made."""
    tool = tool_for(profile, operation)
    try:
        [judged] = finish(judge(PlainJudge(Catalog([tool])), Program([ToolCall(tool.name, args)]))).calls
    except InvalidProgram as error:
        raise Refusal("unsupported_argument", error.problems[0]) from None
    if judged.decision.tier is not Tier.READ_ONLY:  # This front end asks nobody.
        command = " ".join([profile.program, *operation.command])
        why = f"{operation.id} {profile.refusal}; if you mean it, use `{command}` yourself"
        raise Refusal("blocked_unsafe", why, operation.id)
    return command_for(operation, judged.call.args)


def _look_up(profile: Profile, name: str, cwd: str | None) -> str:
    """Ask the program what a word such as "me" stands for, through one of its read-only capabilities."""
    lookup = profile.lookups[name]
    argv = _gate(profile, profile.operations[lookup["capability"]], lookup.get("args", {}))
    end = execute(profile, argv, cwd, profile.timeout, 4096)
    if end.exit_code != 0 or not end.stdout.text:
        raise Refusal("missing_argument", lookup["otherwise"])
    return end.stdout.text.splitlines()[0]


@lru_cache(maxsize=256)
def tool_for(profile: Profile, operation: Operation) -> Tool:
    """The contract of a capability."""
    args = [
        Arg(
            name,
            "bool" if argument.type == "switch" else "int" if argument.integer else "string",
            required=[name] in operation.required,
            description=argument.description,
            many=argument.many,
        )
        for name, argument in operation.args.items()
    ]
    either = "".join(f" Give {' or '.join(names)}." for names in operation.required if len(names) > 1)
    name = tool_name(profile.name, operation.id)
    return Tool(Capability(name, operation.description + either, tier=operation.tier, args=args))


def execute(
    profile: Profile, argv: list[str], cwd: str | None, timeout: float, limit: int, hearing: "Hearing | None" = None
) -> "Finished":
    """Run the profile's program with these arguments."""
    from shutil import copy2
    from tempfile import TemporaryDirectory

    from holdgate.process._runner import UNHEARD, run

    launcher, env = profile.launcher(), {**os.environ, **profile.env}
    start = partial(run, cwd=cwd, env=env, timeout=timeout, limit=limit)
    if profile.program != "git" or argv[:1] != ["diff"] or {"--name-only", "--name-status"}.isdisjoint(argv):
        return start([*launcher, *argv], hearing=hearing or UNHEARD)
    # git leaves out the names of files that were only touched if it may refresh the index. It gets a locked copy.
    index = os.path.join(cwd or "", start([*launcher, "rev-parse", "--git-path", "index"]).stdout.text.rstrip("\n"))
    with TemporaryDirectory(prefix="holdgate-") as folder:
        if os.path.isfile(index):
            env["GIT_INDEX_FILE"] = copy2(index, f"{folder}/index")
            os.mkdir(f"{folder}/index.lock")
            launcher += ["-c", "diff.autoRefreshIndex=true"]
        return start([*launcher, *argv], hearing=hearing or UNHEARD)
