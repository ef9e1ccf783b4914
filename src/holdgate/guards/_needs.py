"""`Needs`: calls that take approvals from several people, or from people of a certain role."""

from collections.abc import Mapping

from holdgate.guards._guard import Examination, Guard
from holdgate.guards._guarded_call import GuardedCall
from holdgate.guards._matching import Rules
from holdgate.guards._objections import Hold, checked_needs, needs_in_words


class Needs(Guard):
    """Holds every call that `tools` matches until it has the approvals of `needs`, which maps roles to counts."""

    _unrecorded = ""

    def __init__(
        self, tools: Rules, needs: Mapping[str, int], *, name: str | None = None, enforce: bool = True
    ) -> None:
        self._declare(tools, name, enforce)
        self._hold = Hold(f"it needs the approval of {needs_in_words(checked_needs(needs))}", needs)

    async def _examine(self, case: GuardedCall) -> Examination:
        return Examination(self._hold)
