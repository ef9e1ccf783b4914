"""Keeping git's tools from showing a model what it may not read, as the policy does for git in a shell."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from holdgate.core._context import CallContext
from holdgate.core._decide import Decision, Finding, Verdict, weigh
from holdgate.core._errors import describe
from holdgate.core._prepared import UNREAD, PreparedCall
from holdgate.core._text import quote
from holdgate.core._tiers import Tier
from holdgate.core.tools._premises import Preparer
from holdgate.intent._argv import command_for
from holdgate.intent._profile import Operation
from holdgate.policy._files._judge import Files
from holdgate.policy._files._repository import Repository
from holdgate.policy._leaks._git_output import GitOutput, prints_files
from holdgate.policy._leaks._settings import shows_gits_password
from holdgate.policy._policy import rulebook_of
from holdgate.runtime._session import GateContext

_REVISIONS = ("ref", "other", "old", "base")


class GitLeaks(Preparer):
    """Asks git what a call would print, and holds or denies the call if that may not be read unasked."""

    def __init__(self, operation: Operation) -> None:
        super().__init__()
        self._operation = operation

    async def observe(self, ctx: CallContext) -> None:
        return None

    async def prepare(self, ctx: CallContext) -> PreparedCall:
        decision = await ctx.pace.block(self._decide, ctx) if isinstance(ctx, GateContext) else None
        return PreparedCall(UNREAD._replace(decision=decision))

    def _decide(self, ctx: GateContext) -> Decision | None:
        rulebook, argv = rulebook_of(ctx.session.setup.policy), command_for(self._operation, ctx.call.args)
        try:
            findings = _findings(rulebook.files(ctx.session.scope), ctx.cwd, argv, ctx.call.args)
            found = next((each for each in findings if each and each.effect in ("deny", "ask", "caution")), None)
        except Exception as error:
            found = Finding(Tier.READ_ONLY, "caution", f"what it shows could not be checked: {describe(error)}")
        if found is None:
            return None
        decision = weigh(found, rulebook.mode)
        return decision._replace(verdict=Verdict.DENY) if rulebook.mode == "dontAsk" else decision


def _findings(files: Files, folder: str, argv: Sequence[str], args: Mapping[str, Any]) -> Iterator[Finding | None]:
    words = 2 if argv[0] == "stash" or argv[:2] == ["remote", "get-url"] else 1
    name, arguments = " ".join(["git", *argv[:words]]), argv[words:]
    if "file" in args:
        yield files.judge(args["file"], "file", folder, roams=True)
    if argv[0] in ("config", "remote"):
        if shows_gits_password(folder, name, arguments):
            yield Finding(Tier.READ_ONLY, "caution", "it prints git's settings, which hold a password")
    elif name == "git grep" or prints_files(name, arguments):
        for revision in (part for key in _REVISIONS for part in re.split(r"\.\.\.?", args.get(key, "")) if part):
            if Repository(folder).ask("cat-file", "-t", f"{revision}^{{}}") in ("blob\n", "tree\n"):
                yield Finding(Tier.READ_ONLY, "caution", f"{quote(revision)} is no commit, and may be any file")
        output = GitOutput(files, folder)
        if name == "git grep":
            yield output.search(arguments)
        elif "file" not in args:
            yield output.patch(name, arguments)
