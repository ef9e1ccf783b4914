"""Judging a shell command under a policy: each of its parts by the rules, and each of its files by the places."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from holdgate.core._decide import Finding
from holdgate.core._paths import within
from holdgate.core._text import quote
from holdgate.core._tiers import Tier
from holdgate.policy._command_paths import PathFinder
from holdgate.policy._files._git import has_branch
from holdgate.policy._files._judge import CAUTIONS, WRITES, Files, by_rule, caution, strongest
from holdgate.policy._files._places import cache_folders, in_temporary_folder, is_hidden_store
from holdgate.policy._files._secrets import is_secret
from holdgate.policy._leaks._commands import LeakReview
from holdgate.policy._rules._rule import Rule
from holdgate.policy._shell._classify import analyse, classify
from holdgate.policy._shell._model import UNKNOWN, FileAccess, FolderMove, Invocation, Word
from holdgate.policy._shell._programs._spec import ProgramSpec
from holdgate.policy._shell._special_programs import COPIERS

_MOST_FILES = 2000
"""How many paths one call may have judged. Past that, it asks."""
_EDITS_RUN = ("tiered", "acceptEdits", "bypassPermissions")
_TEMPORARY = r"\$(TMPDIR|\{TMPDIR(:-/tmp)?\})(/\w[\w.-]*)*/?"
"""A host's sandbox sets a TMPDIR of its own, and tells the model to use it."""


class CommandReview:
    """One call of a shell tool. `run` judges it, and the other methods say what consent makes of that finding."""

    def __init__(
        self, text: str, programs: Mapping[str, ProgramSpec], rules: Sequence[Rule], files: Files, mode: str
    ) -> None:
        self._text, self._files, self._mode = text, files, mode
        self._allows = [rule for rule in rules if rule.effect == "allow"]
        self._restrictions = [rule for rule in rules if rule.effect != "allow"]
        self._commands = analyse(text, programs, zsh=files.zsh)
        recursive = files.zsh or any(command.program in ("zsh", "shopt") for command in self._commands)
        self._finder = PathFinder(files.cwd, recursive=recursive)
        self._pries = False
        """Whether the text names a secret, reads outside the working folders, or changes what a rehearsal hides."""
        self._own_output: set[str] = set()
        self._alone = False
        """Whether only one command changes anything, so that it meets the file system as it is now."""
        self._objections: list[Finding] = []
        """What rules, places and secrets say against the command, whatever its tier."""
        self._doubts: list[Finding] = []
        """Those of them that only say that the text does not show what it changes."""
        self._judged: dict[tuple[str, str, str, bool], Finding] = {}

    def run(self, blanket: Finding | None, unconfined: bool) -> Finding:
        """`blanket` is the finding of a rule that allows the whole tool."""
        commands = self._commands
        for command in commands:
            self._add_what_the_text_hides(command, unconfined)
        leaks = LeakReview(self._files, self._finder, commands)
        self._alone = len([command for command in commands if command.tier is not Tier.READ_ONLY]) == 1
        tier, reason, part = classify(commands)
        findings = [Finding(tier, None, reason, part=part), *self._first_restriction()]
        whole = next((rule for rule in self._allows if rule.spells_out(self._text.strip())), None)
        everything = bool(whole or blanket)
        permits: list[Finding] = []
        lacking = None
        for command in commands:
            rule = whole or self._allowing(command)
            permit = by_rule(rule, tier, command.text) if rule else blanket
            exact = rule is not None and rule.exact
            permits += [permit] if permit else []
            if command.tier is not Tier.READ_ONLY and not permit and not command.covered:
                lacking = lacking or Finding(tier, None, command.reason, part=command.text)
            if command.doubt and not exact:
                findings.append(Finding(tier, "caution", command.doubt, part=command.text))
                self._doubts += [] if command.needs or self._may_evade_a_rule(command) else findings[-1:]
            if command.git_at is not None and not exact:
                findings += self._planted_repositories(command.text, command.git_at)
            if not exact and (leak := leaks.of(command)):
                findings.append(leak)
                self._pries = True
            for access, found in self._places(command, everything, operands=bool(permit or command.covered)):
                if found.effect == "allow":
                    permits.append(found)
                elif found.effect in CAUTIONS and exact and not found.rule:
                    continue
                elif found.effect or found.tier is Tier.IRREVERSIBLE:
                    findings.append(found)
                elif access.redirect and access.use in WRITES and not everything and not self._edit_runs(found):
                    lacking = lacking or found._replace(tier=tier)
        self._objections = findings[1:]
        if tier is not Tier.IRREVERSIBLE and lacking:
            findings.insert(0, lacking)
        elif permits and not lacking:
            findings.append(permits[0]._replace(tier=tier))
        found = strongest(findings)
        volatile = any(command.accesses or command.git_at is not None for command in commands)
        return found._replace(reason=found.reason.replace(UNKNOWN, "…"), volatile=volatile)

    def may_rehearse(self, found: Finding) -> bool:
        """Whether a rehearsal may decide in the stead of the finding of `run`."""
        if found.tier is Tier.READ_ONLY or found.effect in ("deny", "ask", "allow"):
            return False
        if self._pries or self._files.hides_everything or any(command.needs for command in self._commands):
            return False
        # What cannot be seen may be just what a deny or ask rule is about.
        return not (self._restrictions and any(command.opaque for command in self._commands))

    def with_checkpoint(self, found: Finding) -> Finding:
        """What becomes of the finding of `run` if the user consents, and a checkpoint is taken.

        What the text proves is allowed. Where it only fails to show what is changed, the command is like any other
        program, unless it is known to destroy, or is seen to reach a protected place.
        """
        settled = found.tier is Tier.READ_ONLY or (found.effect == "allow" and found.tier is not Tier.IRREVERSIBLE)
        objected = [each for each in self._objections if each.effect != "outside" and each not in self._doubts]
        if settled or objected or (self._objections and self._mode == "bypassPermissions"):
            return found
        from holdgate.policy._consent._effects import Unproven
        from holdgate.policy._consent._found_files import guarded_write
        from holdgate.policy._consent._proof import prove

        if self._doubts and (reason := guarded_write(self._text, self._commands, self._files, self._finder)):
            return found._replace(reason=reason)
        if found.effect == "caution":
            found = found._replace(effect=None)
        try:
            proof = prove(self._commands, self._files)
        except Unproven as why:
            told = why.args and found.tier is Tier.IRREVERSIBLE
            return found._replace(reason=f"{found.reason}, and {why}") if told else found
        if proof.whole and not self._objections:
            reason = "its checkpoint holds all that it changes" if proof.paths else "it reads the project's own remote"
            return Finding(Tier.REVERSIBLE, "checkpoint", reason, volatile=True, must_hold=proof.paths)
        if found.tier is not Tier.IRREVERSIBLE:
            return found
        reason = "its checkpoint holds what it destroys, but its text does not show all that it does"
        return Finding(Tier.EXTERNAL_REVERSIBLE, "checkpoint", reason, volatile=True, must_hold=proof.paths)

    def _add_what_the_text_hides(self, command: Invocation, unconfined: bool) -> None:
        if self._files.consented and command.git_at is not None and self._in_scratch_repository(command.git_at):
            command.changes("git obeys the settings of a repository in a temporary folder or a cache")
        if unconfined:
            command.changes("it asks to run outside the sandbox")
        # git takes a name for a branch if there is one, and otherwise for a path.
        for word, _, moves, *_ in command.discards:
            for folder in filter(None, self._finder.folders(moves)):
                for path in self._finder.paths(word, folder) or ():
                    if os.path.lexists(os.path.join(folder, path)) and not has_branch(folder, path):
                        command.destroys(f"git checkout discards the changes to {quote(path)} that are not committed")
                        return

    def _in_scratch_repository(self, moves: tuple[FolderMove, ...]) -> bool:
        """Whether git works where a command may have laid out a repository unasked, with settings that run programs."""
        away = [os.path.realpath(folder) for folder in self._finder.folders(moves) if folder]
        away = [folder for folder in away if not self._files.holds(folder)]
        return any(
            in_temporary_folder(folder) or any(within(folder, top) for top in cache_folders()) for folder in away
        )

    def _may_evade_a_rule(self, command: Invocation) -> bool:
        """Whether a computed word, other than a name that was found, may be just what a deny or ask rule is about."""
        ruled = any(rule.pattern.startswith(command.program) for rule in self._restrictions)
        return ruled and any(word.value is None and not word.listed for word in command.words or ())

    def _note_prying(self, command: Invocation, access: FileAccess, path: str, found: Finding) -> None:
        """Note whether an access pries into something hidden.

        `make > /tmp/log; tail /tmp/log` reads only its own output, and `cd` reads nothing.
        """
        if access.use in WRITES:
            self._pries = self._pries or (found.tier > Tier.REVERSIBLE and is_hidden_store(path))
            self._pries = self._pries or (access.use == "tree" and _disguises(command) and is_secret(path))
            if access.redirect and in_temporary_folder(path) and not is_secret(path):
                self._own_output.add(path)
        elif found.effect in CAUTIONS and not found.rule and not command.text.startswith("cd "):
            self._pries = self._pries or path not in self._own_output

    def _planted_repositories(self, text: str, moves: tuple[FolderMove, ...]) -> Iterator[Finding]:
        """Object to git in a folder that may be a bare repository.

        git obeys the config of a bare repository, and ordinary edits are enough to lay one out.
        """
        for folder in self._finder.folders(moves):
            while folder and folder != "/" and not os.path.lexists(f"{folder}/.git") and self._files.holds(folder):
                if not folder.endswith("/.git") and os.path.isfile(f"{folder}/HEAD"):
                    reason = f"git could take {quote(folder)} for a bare repository, whose settings can run commands"
                    yield caution(reason, text)
                folder = os.path.dirname(folder)

    def _edit_runs(self, found: Finding) -> bool:
        return found.tier is Tier.READ_ONLY or (found.tier is Tier.REVERSIBLE and self._mode in _EDITS_RUN)

    def _first_restriction(self) -> Iterator[Finding]:
        """The first deny or ask rule that matches any part, in any of its spellings."""
        spellings = {spelling.strip(): command.text for command in self._commands for spelling in command.denied_as()}
        spellings.setdefault(self._text.strip(), self._text)
        for rule in self._restrictions:
            if part := next((part for spelling, part in spellings.items() if rule.fits(spelling)), None):
                yield by_rule(rule, Tier.READ_ONLY, part.strip())
                return

    def _allowing(self, command: Invocation) -> Rule | None:
        fitting = [
            rule
            for rule in self._allows
            for spelling, least in command.allowed_as()
            if rule.fits(spelling.strip()) and len(rule.head) >= least
        ]
        return max(fitting, key=lambda rule: rule.exact, default=None)

    def _places(self, command: Invocation, everything: bool, operands: bool) -> Iterator[tuple[FileAccess, Finding]]:
        """Judge the files that the commands use.

        A rule for a program covers its `operands`, but not its secrets, nor a file that the shell opens for it.
        """
        for access in command.accesses:
            word, use, roams = access.word, access.use, everything or (operands and not access.redirect)
            for folder in self._finder.folders(access.moves):
                if self._alone and folder and _ruled_out(access, folder):
                    continue
                vague = UNKNOWN in word.shape or (folder is None and not word.shape.startswith(("/", "~")))
                if (paths := self._finder.paths(word, folder or self._files.cwd)) is None:
                    yield access, _doubt(word, "names too many files to check")
                    return
                for path in paths:
                    key = (path, use, folder or self._files.cwd, roams)
                    if key not in self._judged:
                        if len(self._judged) >= _MOST_FILES:
                            yield access, _doubt(word, "names too many files to check")
                            return
                        self._judged[key] = self._files.judge(*key)
                    self._note_prying(command, access, os.path.join(key[2], path), self._judged[key])
                    if not vague or self._judged[key].effect != "allow":
                        yield access, self._judged[key]
                    if word.many and path.startswith("-") and command.tier is not Tier.READ_ONLY:
                        yield access, _doubt(word, f"matches {quote(path)}, which would be taken for a flag")
                if vague and use == "file" and not word.listed:
                    doubt = _doubt(word, "could be any file, and would be read")
                    self._doubts += [doubt] if re.fullmatch(_TEMPORARY, word.text) else []
                    yield access, doubt
                elif vague and use in WRITES:
                    self._doubts.append(_doubt(word, "could be any file, and would be written"))
                    yield access, self._doubts[-1]


def _disguises(command: Invocation) -> bool:
    """Whether a command moves or links files to a name that does not look secret."""
    targets = [access.word.text for access in command.accesses if access.use == "written"]
    return any(name in COPIERS for name, _ in command.read_as) and not any(is_secret(f"/{each}") for each in targets)


def _ruled_out(access: FileAccess, folder: str) -> bool:
    """Whether the file system, as it is now, shows that an access will not happen."""
    if access.planted:
        with suppress(OSError):
            return not any(name.startswith("-") for name in os.listdir(folder))
    into = access.within and access.within.value
    return bool(into) and not os.path.isdir(os.path.join(folder, str(into)))


def _doubt(word: Word, what: str) -> Finding:
    subject = quote(word.text) if word.text else "a name from its input"
    return caution(f"{subject} {what}", word.text or None)
