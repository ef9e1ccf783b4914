"""The zone in which a path lies: that of the innermost folder which holds it.

So a project inside home is the project, and a home inside /tmp is home.
"""

from enum import Enum, auto

from holdgate.policy._files._git import git_folders
from holdgate.policy._files._judge import Files
from holdgate.policy._files._places import cache_folders, real_home, temporary_folders


class Zone(Enum):
    WORKING = auto()
    GIT = auto()
    TEMPORARY = auto()
    CACHE = auto()
    ELSEWHERE = auto()


class Zones:
    def __init__(self, files: Files) -> None:
        self.home = real_home()
        self.tops = {
            **dict.fromkeys(temporary_folders(), Zone.TEMPORARY),
            **dict.fromkeys(cache_folders(), Zone.CACHE),
            self.home: Zone.ELSEWHERE,
            **{folder: Zone.GIT for root in files.roots for folder in git_folders(root)},
            **dict.fromkeys(files.folders, Zone.WORKING),
        }
        """The folder at the top of each zone."""
        self._known: dict[str, tuple[str, Zone]] = {"": ("", self.tops.get("/", Zone.ELSEWHERE))}
        self._known.update((top, (top, zone)) for top, zone in self.tops.items())
        self._works_at_home = files.holds(self.home)

    def of(self, path: str) -> tuple[str, Zone]:
        """A path's zone, after the folder at its top."""
        folder, unknown = path if path in self.tops or self._works_at_home else path.rpartition("/")[0], []
        while folder not in self._known:
            unknown.append(folder)
            folder = folder.rpartition("/")[0]
        found = self._known[folder]
        for each in reversed(unknown):
            # To work in home is not to work in the settings of every program.
            if found[0] == self.home and self._works_at_home:
                found = (each, Zone.ELSEWHERE if each.startswith(f"{self.home}/.") else Zone.WORKING)
            self._known[each] = found
        return found

    def leads_to_cache(self, path: str) -> bool:
        """Whether this is a folder such as `~/go`, which a tool makes on the way to its cache."""
        return any(zone is Zone.CACHE and top.startswith(f"{path}/") for top, zone in self.tops.items())
