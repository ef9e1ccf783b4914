"""The files that a patch touches, in the format that OpenAI's models write for `apply_patch`."""

import os

from holdgate.core._call import ToolCall
from holdgate.core._errors import HoldgateError

_HEADERS = {"Add File": "Write", "Update File": "Edit", "Delete File": "Edit", "Move to": "Write"}


def patched_files(patch: str, folder: str) -> list[ToolCall]:
    """A call for each file that a patch may touch. Any line that looks like a header counts, wherever it stands."""
    calls: dict[tuple[str, str], ToolCall] = {}
    for line in patch.split("\n"):
        header, _, path = line.lstrip().partition(": ")
        if header.startswith("*** ") and (name := _HEADERS.get(header[4:])):
            for spelling in filter(None, (path.rstrip(), path.strip())):
                calls[name, spelling] = ToolCall(name, {"file_path": os.path.join(folder, spelling)})
    return list(calls.values())


def parts_of_patch(patch: str, folder: str) -> list[ToolCall]:
    """The same for the patch of a tool that does nothing else, which must name a file."""
    if not (parts := patched_files(patch, folder)):
        raise HoldgateError("the patch names no file; start each with a line such as '*** Update File: PATH'")
    return parts
