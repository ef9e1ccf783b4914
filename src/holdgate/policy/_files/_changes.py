"""Judges changes by their paths: those that a rehearsal made, or that a command is proven to make at most.

The strongest of these decides:

1. A deny rule on the path denies, and an ask rule holds.
2. A protected place makes the call irreversible. The gate's own files are protected everywhere. Protected names, such
   as `.git` or `.vscode`, do not count in caches, in installed packages, or in a temporary tree that the command made.
   Nor do a branch's own settings, or what ties a new worktree to the repository. But a step of a rebase that names a
   program counts, and so do a hook and an unusual setting of a repository in a cache.
3. A path outside the working folders, temporary folders and caches makes it externally reversible.
4. Otherwise it is reversible.

A call is also held if it changes such a file under another name, or changes a link that decides where such a file or
a zone lies. The next command would be judged by the new way.

A build can change 50,000 paths, so the work on each is a few string operations, and the disk is asked about few.
"""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from holdgate.core._decide import Finding
from holdgate.core._paths import outermost, within
from holdgate.core._text import listing, shorten, visible
from holdgate.core._tiers import Tier
from holdgate.policy._files._git import is_ordinary_work
from holdgate.policy._files._git_chores import arms_a_repository, git_chores, in_inner_repository, names_a_program
from holdgate.policy._files._judge import Files, by_rule
from holdgate.policy._files._other_names import in_bare_repository, leads_into, links_in, other_names, steps_to
from holdgate.policy._files._places import GIT, hidden_stores, may_be_protected, protected_name
from holdgate.policy._files._zones import Zone, Zones
from holdgate.policy._rules._rule import Rule

_PACKAGES = ("/node_modules/", "/site-packages/", "/.yarn/cache/", "/.yarn/unplugged/", "/.yarn/install-state.gz/")
_HOSTS_WORK = (
    r"/\.claude/(?!worktrees/[^/]+/|jobs/[^/]+/tmp/)(worktrees|plans|projects|todos|jobs|agent-memory)[^/]*(/|$)"
)
"""Claude Code writes there unasked, so it would write through a link."""
_MOST_NAMED = 3
_A_WAY = "a way to a protected place"


class ChangesReview:
    """Judges changes by their real paths. `links` are those of `written` that are symlinks afterwards.

    `contents` says where the new text of each written file lies, and `modes` has those of the folders, if known.
    """

    def __init__(
        self,
        files: Files,
        written: Collection[str],
        removed: Collection[str],
        links: Collection[str] = (),
        contents: Mapping[str, str] | None = None,
        modes: Mapping[str, int] | None = None,
    ) -> None:
        self._contents, self._modes = contents or {}, modes or {}
        self._files, self._zones = files, Zones(files)
        self._chores = set(git_chores(files.roots, set(written).difference(links), contents)) if contents else set()
        self._paths, self._removed, self._links = [*written, *removed], set(removed), set(links)
        self._changed = set(self._paths)
        self._made: dict[str, bool] = {}

    def findings(self) -> Iterator[Finding]:
        yield Finding(Tier.REVERSIBLE, reason="its rehearsal changed nothing that cannot be undone")
        # Removing a compiled module changes nothing that Python would run.
        gone = {path for path in self._removed if "/__pycache__/" in f"{path}/"}
        protected = self._files.protected.among([path for path in self._paths if path not in gone])
        if self._paths:
            protected = {**dict(self._protected_indirectly()), **protected}
        elsewhere = []
        for path in self._paths:
            top, zone = self._zones.of(path)
            if zone is Zone.ELSEWHERE and self._is_new_way_to_cache(path):
                continue
            if path not in self._chores and (what := self._protection(path, top, zone)):
                protected.setdefault(path, what)
            elif zone is Zone.ELSEWHERE and path not in protected:
                elsewhere.append(path)
        if protected:
            what = protected[min(protected)]
            paths = [path for path, its in protected.items() if its == what]
            named = tuple(f"{path}/" for path in outermost(self._removed.intersection(paths)))
            others = [p for p in (*protected, *elsewhere) if protected.get(p) != what and not p.startswith(named)]
            reason = f"it also {self._does(paths)}, protected as {what}"
            yield Finding(Tier.IRREVERSIBLE, None, reason + (f", and {self._does(others)}" if others else ""))
        elif elsewhere:
            yield self._outside(elsewhere)
        yield from self._restrictions()

    def _is_new_way_to_cache(self, path: str) -> bool:
        shallow = path.count("/") <= self._zones.home.count("/") + 3
        is_folder = path not in self._links and path not in self._contents and self._has_usual_mode(path)
        return shallow and is_folder and self._zones.leads_to_cache(path) and not os.path.lexists(path)

    def _has_usual_mode(self, folder: str) -> bool:
        """Whether its owner can use it, and not everybody can write in it."""
        return self._modes.get(folder, 0o700) & 0o702 == 0o700

    def _protection(self, path: str, top: str, zone: Zone) -> str | None:
        if zone is Zone.GIT:
            return self._in_git_folder(path, path[len(top) + 1 :])
        if zone is Zone.CACHE:
            if path == top and not self._has_usual_mode(path):
                return _A_WAY
            return GIT if self._arms(path, path.rpartition("/.git/")[2] if "/.git/" in path else "") else None
        if path in self._links and re.search(_HOSTS_WORK, path):
            return _A_WAY
        if not (may_be_protected(path) or path in self._links):
            return None
        if zone is Zone.TEMPORARY and (path in self._removed or self._is_scratch(path, top)):
            return None
        # git obeys a repository wherever it lies, so a new one counts even inside a package.
        named = path if "/.git/" in f"{path.casefold()}/" and path not in self._removed else _above_packages(path, top)
        repository, inner, name = named.partition("/.git/")
        if what := protected_name(repository) or (inner and self._in_git_folder(path, name)):
            return what
        if path in self._links and named == path and self._files.protected.lies_under(path):
            return _A_WAY
        return None

    def _protected_indirectly(self) -> Iterator[tuple[str, str]]:
        """The paths that neither their names nor their zones protect, each with what does."""
        zones, settings = self._zones, self._files.aliases.named_by_git
        yield from self._files.aliases.among(self._paths)
        for path, folder in in_bare_repository(self._paths):
            top, zone = zones.of(path)
            scratch = zone is Zone.TEMPORARY and (path in self._removed or not os.path.lexists(folder))
            plain = zone is Zone.CACHE and not self._arms(path, path[len(folder) + 1 :])
            if not (scratch or plain or (path in self._removed and _above_packages(path, top) != path)):
                yield path, GIT
        variables = filter(None, map(os.environ.get, ("TMPDIR", "XDG_CACHE_HOME")))
        places = [*zones.tops, *self._files.given, *variables, *hidden_stores(), *settings]
        for path in self._relinked(places):
            yield path, _A_WAY

    def _relinked(self, places: Iterable[str]) -> list[str]:
        """The paths on the way to some places at which a link comes, goes or changes."""
        return [path for path in steps_to(places) & self._changed if path in self._links or os.path.islink(path)]

    def _in_git_folder(self, path: str, name: str) -> str | None:
        # git would write through a link, to wherever that leads.
        if not is_ordinary_work(name) or path in self._links:
            return GIT
        runs = names_a_program(path, self._contents) or in_inner_repository(path, name, self._changed)
        return GIT if runs and path not in self._removed else None

    def _arms(self, path: str, name: str) -> bool:
        """Whether a path, which is `name` in a git folder in a cache, would have git run a program."""
        if not name or path in self._removed:
            return False
        return path in self._links or arms_a_repository(path, name, self._contents)

    def _is_scratch(self, path: str, top: str) -> bool:
        """Whether the command itself made the folder in which the protected name stands, as tests do."""
        folder = os.path.dirname(path)
        if folder not in self._made:
            holder = folder
            while holder != top and within(holder, top) and protected_name(f"/.{holder[len(top) :]}"):
                holder = os.path.dirname(holder)
            self._made[folder] = not os.path.lexists(holder)
        return self._made[folder]

    def _outside(self, paths: list[str]) -> Finding:
        unallowed, allowing = paths, None
        for rule in self._files.rules:
            if rule.effect == "allow" and rule.tool == "edit" and (covered := set(self._matching(rule, unallowed))):
                unallowed, allowing = [path for path in unallowed if path not in covered], allowing or rule
        if allowing and not unallowed:
            return by_rule(allowing, Tier.EXTERNAL_REVERSIBLE, self._shown(min(paths)))
        reason = f"it also {self._does(unallowed)}, outside the working folders"
        return Finding(Tier.EXTERNAL_REVERSIBLE, None, reason, part=min(unallowed))

    def _restrictions(self) -> Iterator[Finding]:
        # What may not be read may not be rewritten either.
        rules = [
            rule
            for rule in self._files.rules
            if (rule.effect != "allow" if rule.tool == "edit" else rule.effect == "deny" and not rule.bare)
        ]
        for rule in rules:
            if paths := self._matching(rule, self._paths):
                found = by_rule(rule, Tier.REVERSIBLE, None)
                yield found._replace(reason=f"it {self._does(paths)}, which {found.reason}", part=min(paths))
                return
        if rules and self._paths:
            yield from self._restrictions_through_links(rules)

    def _restrictions_through_links(self, rules: list[Rule]) -> Iterator[Finding]:
        """Apply deny and ask rules to the names that links give to the changed paths.

        Even a deny rule only holds the call here, since it does not name the path itself.
        """
        links = links_in(self._files.folders)
        names = other_names(self._paths, links, self._files.folders)
        relinked = self._links.union(self._changed.intersection(links))
        for rule in rules:
            pattern = self._files.pattern(rule)
            paths = {names[name] for name in pattern.among(names)}
            paths.update(self._relinked(pattern.starts))
            paths.update(link for link in relinked if leads_into(pattern, link))
            if paths:
                found = by_rule(rule, Tier.REVERSIBLE, None)
                reason = f"it {self._does(sorted(paths))}, which {found.reason} by way of a link"
                yield found._replace(effect="ask", reason=reason, part=min(paths))
                return

    def _matching(self, rule: Rule, paths: list[str]) -> list[str]:
        return paths if rule.bare else self._files.pattern(rule).among(paths)

    def _does(self, paths: Sequence[str]) -> str:
        """The changes in words, such as "writes ~/.bashrc and removes ~/notes"."""
        written = [path for path in paths if path not in self._removed]
        # A new folder says less than the files in it, and a removed one says it all.
        holders = {path.rpartition("/")[0] for path in written}
        groups = {
            "writes": sorted(path for path in written if path not in holders),
            "removes": outermost(self._removed.intersection(paths)),
        }
        return " and ".join(f"{verb} {self._listed(named)}" for verb, named in groups.items() if named)

    def _listed(self, paths: list[str]) -> str:
        return listing([*map(self._shown, paths[:_MOST_NAMED]), *paths[_MOST_NAMED:]], _MOST_NAMED)

    def _shown(self, path: str) -> str:
        project, home = self._files.folders[0], self._zones.home
        if path.startswith(f"{project}/") and not within(home, project):
            path = path[len(project) + 1 :]
        elif within(path, home):
            path = "~" + path[len(home) :]
        return visible(shorten(path, 200))


def _above_packages(path: str, top: str) -> str:
    """The path up to the first folder of installed packages below `top`. Packages often ship editors' settings."""
    below = f"{path[len(top) :]}/"
    for name in _PACKAGES:
        if name in below:
            below = below.partition(name)[0] + "/"
    return top + below[:-1]
