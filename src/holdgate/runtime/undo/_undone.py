"""What an undo or a redo reports."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from holdgate.core._result import Outcome, Result, Status

IN_PART = "partly undone"
TAKEN_BACK = frozenset({Status.APPLIED, Status.DROPPED, Status.REJECTED, Status.APPROVED})


class Undone(Outcome):
    """One result for each call that had changed something, or still could, in the order of their undoing.

    `applied` means undone now, `dropped` undone before, and `rejected` withdrawn before it ran. In a dry run,
    `approved` means that it would be undone or withdrawn.
    """

    def __init__(self, id: str, results: Iterable[Result]) -> None:
        super().__init__(id, results)
        self.undo_id: str | None = None
        """The id that `redo` takes, if any file moved."""
        self.files: Sequence[tuple[str, str]] = ()
        """Each path that was restored or removed, after that word."""
        self.listing: Sequence[tuple[str, str]] = ()
        """The same for people: shortened, and named as from the project's folder."""
        self.stays: Sequence[str] = ()
        """What was not taken back, or is uncertain, in sentences."""
        self.uncertain: Sequence[str] = ()
        """The paths that were taken for the calls' work, although a person may have changed them."""
        self.obstacles: Sequence[str] = ()
        """Why no file was touched."""
        self.forceable = False
        """Whether `force` would get past the obstacles."""
        self.way_around: Mapping[str, bool] = {}
        """The paths that `leave` needs to get past the obstacles, and for each whether it is a git folder."""
        self.diff = ""
        """In a dry run, the net diff of what would be taken back."""
        self.pin: str | None = None
        """In a dry run, what holds a later undo to these very calls and files."""
        self.displaced: Sequence[str] = ()
        """The paths whose newer versions `force` has replaced."""

    @property
    def not_undone(self) -> list[Result]:
        return [result for result in self.results if result.status not in TAKEN_BACK]

    @property
    def ok(self) -> bool:
        return not self.not_undone

    def to_dict(self) -> dict[str, Any]:
        files = [{"path": path, "change": word} for word, path in self.files]
        more = {"undo_id": self.undo_id, "files": files, "stays": [*self.stays], "obstacles": [*self.obstacles]}
        return {**super().to_dict(), **more, "uncertain": [*self.uncertain], "diff": self.diff}
