"""What a user's new message does to the calls that a conversation waits for, in the loop and in every adapter."""

from collections.abc import Iterable
from typing import Literal, get_args

from holdgate.core._errors import WiringError
from holdgate.core._result import ON_ITS_WAY, Result
from holdgate.models._wording import sendable, tell

OnNewMessage = Literal["withdraw", "keep"]

NOTICE = "[From the approval system, not from the user]"
"""A kept call's result is in the conversation already, as held. So its outcome comes as a message that starts so."""


def keeps_calls(on_new_message: OnNewMessage) -> bool:
    if on_new_message not in get_args(OnNewMessage):
        raise WiringError(f"on_new_message is {on_new_message!r}; choose 'withdraw' or 'keep'")
    return on_new_message == "keep"


def notice_of(results: Iterable[Result]) -> str:
    """The outcomes of those kept calls that have ended, or nothing."""
    outcomes = [
        f"Your earlier call of {result.call.name} (proposal {result.proposal_id}) has its result:\n{tell(result)}"
        for result in results
        if result.status not in ON_ITS_WAY
    ]
    return sendable("\n\n".join([NOTICE, *outcomes])) if outcomes else ""
