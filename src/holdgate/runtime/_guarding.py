"""A gate's guards, set to work in one session."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from holdgate.core._call import ToolCall
from holdgate.core._decide import Decision, Verdict
from holdgate.core._errors import WiringError
from holdgate.core._sync_async import BLOCKING, Pace
from holdgate.core._tiers import Tier
from holdgate.runtime._inputs import label
from holdgate.runtime._session import GateContext, Session

if TYPE_CHECKING:
    from holdgate.guards._guarded_call import Setting
    from holdgate.guards._program_guards import Guarding


def guarding_of(session: Session, pace: Pace) -> "Guarding":
    from holdgate.guards._program_guards import Guarding

    return Guarding(session.setup.options.guards, _setting(session, pace), session.setup.policy.mode)


def record_prompt(session: Session, text: str) -> None:
    """Remember the user's own words for the guards that ask where a value came from. It blocks.

    A sub-agent's task is never a prompt, since a model wrote it.
    """
    if not isinstance(text, str):
        raise WiringError(f"a prompt is text, not a {type(text).__name__}; give the user's own words")
    if session.setup.options.guards and session.root_thread == session.given_thread:
        guarding_of(session, BLOCKING).record_prompt(text)


def forget_prompts(session: Session) -> None:
    from holdgate.guards import _prompts

    _prompts.forget_prompts(_setting(session, BLOCKING))


def _setting(session: Session, pace: Pace) -> "Setting":
    from holdgate.guards._guarded_call import Setting

    async def context(call: ToolCall, earlier: Sequence[ToolCall]) -> GateContext:
        ctx = await session.context(pace, call, "", _UNDECIDED)
        ctx.assumed = earlier
        return ctx

    setup, thread = session.setup, label(session.root_thread)
    place, former = (setup.name, thread, session.principal), partial(setup.storage.former_names, setup.name)
    return Setting(*place, pace, lambda: session.scope, lambda: setup.ledger, context, former)


_UNDECIDED = Decision(Verdict.PROPOSE, Tier.IRREVERSIBLE, "the guards are being asked")
