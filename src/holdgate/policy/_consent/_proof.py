"""Proving from a command's text that it changes only what a checkpoint can hold, or only reads the own remotes.

    1. Each part that is no read gets its `Effects`, from the file system as it stands. A part without any is "another
       program".
    2. The parts are checked against each other, since one may change what another's paths mean.
    3. All changed paths are judged as a rehearsal's would be, and must lie in the working or temporary folders.

What must stay true:

- What is not proven is not allowed. A command with another program in it is at best left to the host.
- A proof lifts only what a checkpoint can take back. It says nothing about rules, secrets or protected places, which
  the caller has judged before.
- The proof does not know what a checkpoint really holds. The door asks the checkpoint about `Proof.paths`.
"""

import os
import re
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from holdgate.core._paths import outermost, within
from holdgate.core._text import quote
from holdgate.core._tiers import Tier
from holdgate.policy._command_paths import PathFinder
from holdgate.policy._consent._effects import Effects, Unproven, folders_of, tree_of
from holdgate.policy._consent._file_programs import PROGRAMS, FileProof
from holdgate.policy._consent._found_files import removed_by
from holdgate.policy._consent._git_changes import SUBCOMMANDS, GitProof
from holdgate.policy._consent._git_setup import OwnRepository, subcommand_of
from holdgate.policy._consent._remote_reads import prove_gh_read, prove_git_read
from holdgate.policy._files._changes import ChangesReview
from holdgate.policy._files._judge import Files, strongest
from holdgate.policy._files._places import SINKS, hidden_stores
from holdgate.policy._files._repository import NoAnswer
from holdgate.policy._files._secrets import may_be_secret
from holdgate.policy._files._zones import Zone, Zones
from holdgate.policy._shell._model import Invocation
from holdgate.policy._shell._programs._spec import BACKGROUND, PRIVILEGES
from holdgate.policy._shell._special_programs import COPIERS

_MOST_PARTS = 100
_BEYOND_FILES = (BACKGROUND, PRIVILEGES)
_SEARCH = "a search"
_CHANGE_THE_SHELL = "source . shopt set setopt unsetopt emulate alias trap hash enable let read printf".split()
_GITS_OWN_LISTS = ("/.gitignore", "/.gitattributes")


class Proof(NamedTuple):
    paths: tuple[str, ...]
    """All that the proven parts change: files, links and whole folders, none inside another.

    git may also remove a folder that it leaves empty.
    """
    whole: bool
    """Whether no part runs another program. Otherwise it is only known that each part which destroys is proven."""


def prove(commands: Sequence[Invocation], files: Files) -> Proof:
    """Prove what a command changes at most.

    Raises `Unproven` if a part destroys or hides what it runs, and a checkpoint may not make up for that.
    """
    acting = [each for each in commands if each.tier is not Tier.READ_ONLY or each.doubt or each.changed_files]
    if len(acting) > _MOST_PARTS:
        raise Unproven
    # The user's shell may have options with which a glob matches more than it does by default.
    finder = partial(PathFinder, files.cwd, recursive=True, hidden=True)
    script = _Script(commands, acting, files, finder())
    if script.removes_a_folder_it_enters():
        script = _Script(commands, acting, files, finder(trusts_moves=False))
    script.check_interplay()
    return Proof(script.judged_paths(), script.is_whole)


class _Script:
    def __init__(
        self, commands: Sequence[Invocation], acting: Sequence[Invocation], files: Files, finder: PathFinder
    ) -> None:
        self._commands, self._acting, self._files, self._finder = commands, acting, files, finder
        self._repositories: dict[str, OwnRepository] = {}
        self._proven: dict[Invocation, Effects] = {}
        for command in acting:
            try:
                self._proven[command] = self._effects(command)
            except (Unproven, NoAnswer) as error:
                if command.tier is Tier.IRREVERSIBLE or _may_redirect_others(command):
                    self._proven[command] = self._bounds(command, error)
        self.is_whole = len(self._proven) == len(acting) and not any(each.runs for each in self._proven.values())

    def _effects(self, command: Invocation) -> Effects:
        construct = not command.read_as and command.tier is Tier.READ_ONLY
        is_vague = (command.words is None and not construct) or command.doubt or command.opaque
        if is_vague or command.needs in _BEYOND_FILES:
            raise Unproven
        if command.given:
            raise Unproven(f"it may store or print {command.given}")
        effects, words = Effects(), command.words or ()
        for access in (each for each in command.changed_files if each.redirect):
            for folder in folders_of(self._finder, access.moves):
                FileProof(effects, self._finder, folder).write(access.word)
        for folder in folders_of(self._finder, command.moves if command.git_at is None else command.git_at):
            proof = FileProof(effects, self._finder, folder)
            if command.only_writes:
                for access in (each for each in command.changed_files if not each.redirect):
                    # The name of a backup is made from a glob's matches, and is no glob itself.
                    if access.word.many and access.word not in words:
                        raise Unproven
                    proof.write(access.word)
            elif command.program in PROGRAMS:
                PROGRAMS[command.program](proof, words[1:])
            elif command.program == "gh":
                prove_gh_read(words[1:], self._repository(folder), self._files)
            elif command.program == "git":
                self._git(command, effects, self._repository(folder))
            else:
                raise Unproven
        return effects

    def _bounds(self, command: Invocation, unproven: Exception) -> Effects:
        """What a part removes at most, if it finds the names as it runs."""
        effects = Effects()
        try:
            effects.removed, effects.runs = removed_by(command, self._commands, self._finder), _SEARCH
        except Unproven as error:
            raise Unproven(*(error.args or unproven.args)) from None
        if command.opaque or command.needs or any("/.git/" in path for path in effects.removed):
            raise Unproven(*unproven.args)
        return effects

    def _git(self, command: Invocation, effects: Effects, git: OwnRepository) -> None:
        subcommand, words = subcommand_of(command.words or ())
        if subcommand in SUBCOMMANDS:
            late = self._is_late(command, subcommand)
            SUBCOMMANDS[subcommand](GitProof(effects, self._finder, git, late), words)
            effects.repositories += git.git_folders
            if late and effects.asks_git:
                effects.runs = "after another of git's changes, so its files are not all known"
        else:
            prove_git_read(subcommand, words, git)
        changed = [path for each in (*self._proven.values(), effects) for path in (*each.written, *each.removed)]
        effects.runs = effects.runs or git.what_it_runs(subcommand, changed)

    def _is_late(self, command: Invocation, subcommand: str) -> bool:
        """Whether the repository may have changed by the time that a part runs, in a way that matters to it."""
        at = self._acting.index(command)
        before = [*self._acting[:at], *(each for each in self._acting[at:] if each.unordered)]
        for other in before:
            effects = self._proven.get(other)
            if effects is None or other is command:
                if other.program == "git" or subcommand == "clean":
                    return True
            elif any(path.endswith(_GITS_OWN_LISTS) for path in _everything(effects)):
                return True
            elif other.program == "git" and not other.only_writes:
                # To put files back makes none untracked but those, as in `git reset --hard && git clean -fd`.
                puts_back = effects.asks_git and subcommand_of(other.words or ())[0] in ("reset", "checkout", "restore")
                if not (subcommand == "clean" and puts_back and not effects.runs):
                    return True
        return False

    def _repository(self, folder: str) -> OwnRepository:
        if folder not in self._repositories:
            self._repositories[folder] = OwnRepository(folder, self._files.folders)
        return self._repositories[folder]

    def removes_a_folder_it_enters(self) -> bool:
        """Whether a `cd` may fail, although its folder is there now."""
        entered = {folder for each in self._commands if each.moves for folder in self._finder.entered(each.moves)}
        removed = [path for effects in self._proven.values() for path in effects.removed]
        return any(
            not os.access(folder, os.X_OK) or any(within(folder, path) for path in removed) for folder in entered
        )

    def check_interplay(self) -> None:
        """Insist that each part's paths mean the same after the other parts, and after its own earlier rounds."""
        using_files = [each for each in self._commands if each.accesses or each in self._proven]
        for command, effects in self._proven.items():
            others = [found for each, found in self._proven.items() if each is not command or each.unordered]
            made = [(path, each) for each in others for path in each.written]
            if effects.links and any(_uses_files(each) for each in using_files if each is not command):
                raise Unproven("it puts a link where another part may follow it")
            if effects.links and command.unordered:
                raise Unproven
            words = (*(command.words or ()), *(access.word for access in command.changed_files))
            if made and effects.runs != _SEARCH and any(word.many for word in words):
                raise Unproven("another part may change what its glob matches")
            for source in effects.sources:
                for path, maker in made:
                    if (within(path, source) or within(source, path)) and not (path == source and maker.plain_files):
                        raise Unproven(f"another part changes {quote(source)}")
            removed = [path for each in others for path in each.removed]
            if any(within(folder, path) for folder in effects.destinations for path in removed):
                raise Unproven("another part removes its destination")

    def judged_paths(self) -> tuple[str, ...]:
        all_effects = list(self._proven.values())
        written = {made for each in all_effects for path in each.written for made in _with_new_folders(path)}
        gone = outermost(path for each in all_effects for path in each.removed)
        tops = outermost([*written, *gone])
        if tops:
            self._check_places(tops)
            _check_runs_nothing_new(written)
            removed = {path for top in gone if os.path.lexists(top) for path, _ in tree_of(top)}
            links = {path for each in all_effects for path in each.links}
            found = strongest(list(ChangesReview(self._files, written, removed - written, links).findings()))
            if found.effect or found.tier is not Tier.REVERSIBLE:
                raise Unproven(found.reason.replace("it also ", "it ", 1))
        for source in (source for each in all_effects for source in each.sources):
            self._check_not_confidential(source)
        return (*tops, *dict.fromkeys(folder for each in all_effects for folder in each.repositories))

    def _check_places(self, tops: Sequence[str]) -> None:
        zones = Zones(self._files)
        vital = [*zones.tops, *map(os.path.realpath, filter(os.path.lexists, hidden_stores()))]
        for path in tops:
            if zones.of(path)[1] not in (Zone.WORKING, Zone.TEMPORARY):
                raise Unproven(f"{quote(path)} is outside the working folders")
            if held := next((place for place in vital if within(place.casefold(), path.casefold())), None):
                raise Unproven(f"it changes {quote(held)} as a whole")

    def _check_not_confidential(self, source: str) -> None:
        """Under another name, a file would no longer be known as a secret, nor be under its rule."""
        paths = [path for path, _ in tree_of(source)]
        named = (path for path in paths if may_be_secret(os.path.basename(path)) or path == source)
        if found := [*filter(self._files.is_confidential, named), *self._files.under_read_rules(paths)]:
            raise Unproven(f"it gives {quote(found[0])} another name")


def _check_runs_nothing_new(written: set[str]) -> None:
    """Insist that nothing is written which a proven read would run: a program on PATH, or a bare repository."""
    searched = {os.path.realpath(folder) for folder in os.get_exec_path() if os.path.isabs(folder)}
    for path in written:
        if os.path.dirname(path) in searched or os.path.basename(path) == "HEAD":
            raise Unproven(f"{quote(path)} may change what other commands run")


def _may_redirect_others(command: Invocation) -> bool:
    """Whether a part may change what another's words name: it copies or links, or it changes the shell itself."""
    if re.fullmatch(r"(source|\.) \S*/bin/activate", command.text):  # That of a virtual environment only sets PATH.
        return False
    return command.program in (*COPIERS, *_CHANGE_THE_SHELL) or (not command.program and not command.only_writes)


def _uses_files(command: Invocation) -> bool:
    return command.tier is not Tier.READ_ONLY or any(each.word.value not in SINKS for each in command.accesses)


def _everything(effects: Effects) -> list[str]:
    return [*effects.written, *(path for top in effects.removed for path, _ in tree_of(top))]


def _with_new_folders(path: str) -> list[str]:
    """A path, and the folders that are made on the way to it."""
    made = [path]
    while not os.path.lexists(above := os.path.dirname(made[-1])):
        made.append(above)
    return made
