"""Judges a rehearsal by the paths that it changed.

Each path lies in one zone: that of the innermost folder which holds it. So a project inside home is the project, and
a home inside /tmp is home. The strongest of these decides:

1. A deny rule on the path denies, and an ask rule holds.
2. A protected place makes the call irreversible. The gate's own files are protected everywhere. Protected names, such
   as `.git` or `.vscode`, do not count in caches, in installed packages, or in a temporary tree that the command made.
3. A path outside the working folders, temporary folders and caches makes it externally reversible.
4. Otherwise it is reversible.

A call is also held if it changes such a file under another name, or changes a link that decides where such a file or
a zone lies. The next command would be judged by the new way.

A build can change 50,000 paths, so the work on each is a few string operations, and the disk is asked about few.
"""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from enum import Enum, auto

from holdgate.core._decide import Decision, Finding, Scope, Verdict, weigh
from holdgate.core._text import listing, shorten, visible
from holdgate.core._tiers import Tier
from holdgate.policy._files._aliases import in_bare_repository
from holdgate.policy._files._git import git_folders, is_ordinary_work, repository_root
from holdgate.policy._files._judge import Files, by_rule, strongest
from holdgate.policy._files._links import leads_into, links_in, other_names, steps_to
from holdgate.policy._files._places import GIT, hidden_stores, may_be_protected, protected_name, temporary_folders
from holdgate.policy._rulebook import Rulebook
from holdgate.policy._rules._paths import inside, outermost
from holdgate.policy._rules._rule import Rule

_CACHES = """.cache .ccache .npm .node-gyp .pnpm-store .local/share/pnpm/store .local/state/pnpm .yarn/berry/cache
    .yarn/berry/metadata .yarn/berry/telemetry.json .bun/install/cache .config/configstore .config/nextjs-nodejs
    .cargo/registry .cargo/git .cargo/.package-cache .cargo/.package-cache-mutate .cargo/.global-cache .rustup/tmp
    .m2/repository .ivy2/cache .gradle/caches .gradle/daemon .gradle/native .gradle/notifications .gradle/workers
    .gradle/.tmp go/pkg .config/go/telemetry .nuget/packages .bundle/cache .composer/cache .pub-cache/hosted
    .python_history .node_repl_history .sqlite_history .lesshst .wget-hsts"""
"""What tools write at home in passing."""

_PACKAGES = ("/node_modules/", "/site-packages/", "/.yarn/cache/", "/.yarn/unplugged/", "/.yarn/install-state.gz/")
_MOST_NAMED = 3
_A_WAY = "a way to a protected place"


class _Zone(Enum):
    WORKING = auto()
    GIT = auto()
    TEMPORARY = auto()
    CACHE = auto()
    ELSEWHERE = auto()


def writable_folders(rulebook: Rulebook, scope: Scope) -> list[str]:
    """The real folders that a rehearsal may change. They can lie within each other."""
    zones = _Zones(rulebook.files(scope))
    at_home = [folder for folder, zone in zones.tops.items() if zone is _Zone.CACHE and inside(folder, zones.home)]
    return [folder for folder in zones.tops if folder not in at_home and folder != "/" and os.path.isdir(folder)]


def incidental(rulebook: Rulebook, scope: Scope) -> Callable[[str], bool]:
    """Tells whether a real path lies in a temporary folder or a cache, and so is no part of anyone's work."""
    zones = _Zones(rulebook.files(scope))
    return lambda path: zones.of(path)[1] in (_Zone.TEMPORARY, _Zone.CACHE)


def gate_bytecode(rulebook: Rulebook, scope: Scope, written: Collection[str]) -> set[str]:
    """The compiled modules that the gate itself would load. Any import writes them, and they could be forged.

    Python makes them again when it needs them, so they are left out of a rehearsal's changes.
    """
    compiled = [path for path in written if "/__pycache__/" in f"{path}/"]
    return set(rulebook.files(scope).protected.among(compiled)) if compiled else set()


def judge_changes(
    rulebook: Rulebook,
    scope: Scope,
    written: Collection[str],
    removed: Collection[str] = (),
    links: Collection[str] = (),
) -> Decision:
    """Decide a rehearsal, before any of it is kept.

    The paths are real, and name every file, link and folder that was added, changed or removed, but no folder of which
    only the contents changed. `links` are those of `written` that are now symlinks.
    """
    roots = scope.folders or (scope.cwd or os.getcwd(),)
    named = [*roots, *(os.path.join(roots[0], os.path.expanduser(folder)) for folder in rulebook.directories)]
    review = _ChangesReview(rulebook.files(scope), named, written, removed, links)
    decision = weigh(strongest(list(review.findings())), rulebook.mode)
    if rulebook.mode == "dontAsk" and decision.verdict is Verdict.PROPOSE:
        return decision._replace(verdict=Verdict.DENY)
    return decision


class _Zones:
    def __init__(self, files: Files) -> None:
        self.home = os.path.realpath(os.path.expanduser("~"))
        caches = [f"{self.home}/{name}" for name in _CACHES.split()]
        if (shared := os.environ.get("XDG_CACHE_HOME", "")).startswith("/"):
            caches.append(os.path.realpath(shared))
        roots = filter(None, map(repository_root, files.folders))
        self.tops = {
            **dict.fromkeys(temporary_folders(), _Zone.TEMPORARY),
            **dict.fromkeys(caches, _Zone.CACHE),
            self.home: _Zone.ELSEWHERE,
            **{folder: _Zone.GIT for root in roots for folder in git_folders(root)},
            **dict.fromkeys(files.folders, _Zone.WORKING),
        }
        """The folder at the top of each zone."""
        self._known: dict[str, tuple[str, _Zone]] = {"": ("", self.tops.get("/", _Zone.ELSEWHERE))}
        self._known.update((top, (top, zone)) for top, zone in self.tops.items())
        self._works_at_home = files.holds(self.home)

    def of(self, path: str) -> tuple[str, _Zone]:
        """A path's zone, after the folder at its top."""
        folder, unknown = path if path in self.tops or self._works_at_home else path.rpartition("/")[0], []
        while folder not in self._known:
            unknown.append(folder)
            folder = folder.rpartition("/")[0]
        found = self._known[folder]
        for each in reversed(unknown):
            # To work in home is not to work in the settings of every program.
            if found[0] == self.home and self._works_at_home:
                found = (each, _Zone.ELSEWHERE if each.startswith(f"{self.home}/.") else _Zone.WORKING)
            self._known[each] = found
        return found

    def leads_to_cache(self, path: str) -> bool:
        """Whether this is a folder such as `~/go`, which a tool makes on the way to its cache."""
        return any(zone is _Zone.CACHE and top.startswith(f"{path}/") for top, zone in self.tops.items())


class _ChangesReview:
    def __init__(
        self, files: Files, named: list[str], written: Collection[str], removed: Collection[str], links: Collection[str]
    ) -> None:
        """`named` are the working folders as they were given, with their links."""
        self._files, self._zones, self._named = files, _Zones(files), named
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
            if zone is _Zone.ELSEWHERE and self._is_new_way_to_cache(path):
                continue
            if what := self._protection(path, top, zone):
                protected.setdefault(path, what)
            elif zone is _Zone.ELSEWHERE and path not in protected:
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
        return shallow and path not in self._links and self._zones.leads_to_cache(path) and not os.path.lexists(path)

    def _protection(self, path: str, top: str, zone: _Zone) -> str | None:
        if zone is _Zone.GIT:
            return self._in_git_folder(path, path[len(top) + 1 :])
        if zone is _Zone.CACHE or not (may_be_protected(path) or path in self._links):
            return None
        if zone is _Zone.TEMPORARY and (path in self._removed or self._is_scratch(path, top)):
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
            scratch = zone is _Zone.TEMPORARY and (path in self._removed or not os.path.lexists(folder))
            if not (scratch or zone is _Zone.CACHE or (path in self._removed and _above_packages(path, top) != path)):
                yield path, GIT
        variables = filter(None, map(os.environ.get, ("TMPDIR", "XDG_CACHE_HOME")))
        for path in self._relinked(steps_to([*zones.tops, *self._named, *variables, *hidden_stores(), *settings])):
            yield path, _A_WAY

    def _relinked(self, steps: set[str]) -> list[str]:
        """Those of the steps at which a link comes, goes or changes."""
        return [path for path in steps & self._changed if path in self._links or os.path.islink(path)]

    def _in_git_folder(self, path: str, name: str) -> str | None:
        # git would write through a link, to wherever that leads.
        return None if is_ordinary_work(name) and path not in self._links else GIT

    def _is_scratch(self, path: str, top: str) -> bool:
        """Whether the command itself made the folder in which the protected name stands, as tests do."""
        folder = os.path.dirname(path)
        if folder not in self._made:
            holder = folder
            while holder != top and inside(holder, top) and protected_name(f"/.{holder[len(top) :]}"):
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
            paths.update(self._relinked(steps_to(pattern.starts)))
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
        if path.startswith(f"{project}/") and not inside(home, project):
            path = path[len(project) + 1 :]
        elif inside(path, home):
            path = "~" + path[len(home) :]
        return visible(shorten(path, 200))


def _above_packages(path: str, top: str) -> str:
    """The path up to the first folder of installed packages below `top`. Packages often ship editors' settings."""
    below = f"{path[len(top) :]}/"
    for name in _PACKAGES:
        if name in below:
            below = below.partition(name)[0] + "/"
    return top + below[:-1]
