"""A click on Approve or Reject, as a reviewer's decision."""

from collections.abc import Callable, Mapping
from typing import Any

from slack_sdk.socket_mode.client import BaseSocketModeClient
from slack_sdk.socket_mode.request import SocketModeRequest
from slack_sdk.socket_mode.response import SocketModeResponse

from holdgate.core._errors import HoldgateError, LedgerError, ProposalError
from holdgate.runtime.review._approvals import Approvals
from holdgate.runtime.review._reviewers import Reviewer, has_gate
from holdgate.serve._slack._channel import Channel
from holdgate.serve._slack._message import APPROVE, REJECT, clicked, note


class Clicks:
    """Turns clicks into decisions.

    `reviewers` are known by their Slack ids. Nobody else can decide. `approved` is told of each approval.
    """

    def __init__(
        self, approvals: Approvals, channel: Channel, reviewers: Mapping[str, Reviewer], approved: Callable[[], object]
    ) -> None:
        self._approvals, self._channel, self._reviewers, self._approved = approvals, channel, reviewers, approved

    def __call__(self, client: BaseSocketModeClient, request: SocketModeRequest) -> None:
        payload, refusal = request.payload, ""
        actions = payload.get("actions", ()) if request.type == "interactive" else ()
        action = next((each for each in actions if each.get("action_id") in (APPROVE, REJECT)), None)
        try:
            if action is not None:
                self._decide(payload["user"]["id"], action)
        except HoldgateError as error:
            refusal = "the ledger cannot be reached; try again" if isinstance(error, LedgerError) else str(error)
        # Only now, so that Slack does not take a click for delivered that this process died before recording.
        client.send_socket_mode_response(SocketModeResponse(request.envelope_id))
        if action is None:
            return
        place = [payload["container"]["channel_id"], payload["container"]["message_ts"]]
        if refusal:
            client.web_client.chat_postEphemeral(
                channel=place[0], user=payload["user"]["id"], **note(f"Not done: {refusal}.")
            )
        self._channel.show(clicked(action["value"])[0], place)

    def _decide(self, user: str, action: Mapping[str, Any]) -> None:
        if (reviewer := self._reviewers.get(user)) is None:
            raise ProposalError(
                f'you are not a reviewer; someone must add slack = "{user}" under your [reviewers.NAME]'
            )
        id, version = clicked(action["value"])
        if not has_gate(reviewer, self._approvals.proposal(id).gate):
            raise ProposalError("this call belongs to a gate that is not among yours")
        if action["action_id"] == REJECT:
            self._approvals.reject(id, by=reviewer.name, roles=reviewer.roles, version=version)
        else:
            self._approvals.approve(id, by=reviewer.name, roles=reviewer.roles, version=version)
            self._approved()
