"""The judgement that all hosts share: deny, ask, allow, or leave the call to the host."""

import re
from typing import TYPE_CHECKING

from holdgate.core._call import ToolCall
from holdgate.core._decide import Decision, Verdict, is_provisional, needs_checkpoint
from holdgate.core._errors import HoldgateError, InvalidProgram
from holdgate.core._prepared import UNREAD, PreparedCall, Reading
from holdgate.core._program import Program
from holdgate.core._steps import judge
from holdgate.core._sync_async import finish
from holdgate.core._tiers import Tier
from holdgate.hooks._host import Word, kind_of
from holdgate.hooks._judge import HostJudge, may_run_zsh, names_its_target
from holdgate.hooks._keep_codes import CODE
from holdgate.hooks._options import HookOptions
from holdgate.hooks._session import AgentSession
from holdgate.policy._files._places import host_work_folders
from holdgate.policy._rulebook import Rulebook
from holdgate.policy._rules._agent_tools import UNCONFINED
from holdgate.policy._settings._gather import gather

if TYPE_CHECKING:
    from holdgate.guards._objections import Objection
    from holdgate.hooks._guards import HostGuards

_STRICTNESS = {"allow": 0, None: 1, "ask": 2, "deny": 3}


class Ruling:
    """What the hook makes of a call. `part` is the one of its parts that `decision` is about."""

    def __init__(self, word: Word | None, reason: str, decision: Decision, part: ToolCall) -> None:
        self.word, self.reason, self.decision, self.part = word, reason, decision, part
        self.rehearsal: PreparedCall | None = None
        """The one that it rests on, or that the host is about to run."""
        self.cover = UNREAD
        """Names the call's checkpoint, or says why it has none."""
        self.guards: HostGuards | None = None
        """Set if a guard counts the call or objects to it."""
        self.objections: list[Objection] = []
        self.is_the_hosts = False
        """Whether it is a question of the host's on which no rule of ours has any effect."""

    @property
    def reading(self) -> Reading:
        """What is known of the call's effect before it begins."""
        return self.cover if self.rehearsal is None else self.rehearsal.reading

    @property
    def may_change(self) -> bool:
        """Whether it may change files or a service. The host's other tools, such as its to-do list, are its own."""
        known = kind_of(self.part) in ("shell", "edit") or self.part.name.startswith(("mcp__", "PowerShell"))
        return known and self.decision.tier is not Tier.READ_ONLY

    @property
    def needs_record(self) -> bool:
        return self.word == "ask" or self.may_change or bool(self.rehearsal or self.guards)

    @property
    def needs_others(self) -> bool:
        """Whether a guard wants more than the yes of the person at the host's dialog, who is only the principal."""
        if not self.objections:
            return False
        from holdgate.guards._objections import merged_needs

        return bool(merged_needs(self.objections).keys() - {"principal"})

    @property
    def yields_to_a_rule(self) -> bool:
        return not (self.rehearsal or self.objections or self.is_the_hosts)

    def as_decision(self) -> Decision:
        verdict = Verdict.DENY if self.word == "deny" else Verdict.PROPOSE if self.word == "ask" else Verdict.APPLY
        return self.decision._replace(verdict=verdict, reason=self.reason or "no rule speaks of it")


class Rules:
    """A project's rules and guards, as they stand in the host's mode."""

    def __init__(self, session: AgentSession, options: HookOptions) -> None:
        self.session, self.options = session, options
        self.event = event = session.event
        self.gathered = gather(session.config, session.start)
        hosts = event.mode or self.gathered.mode
        self.mode = _mode(self.gathered.own_mode, hosts)
        self.asks_nobody = "dontAsk" in (hosts, self.mode)
        self.rulebook = self.gathered.rulebook(self.mode)
        self.scope = session.scope._replace(host_files=host_work_folders(), roams=hosts == "bypassPermissions")
        self.scope = self.scope._replace(zsh=may_run_zsh(session.by, event.call))
        self.is_a_gateways = session.host.is_a_gateways(event.call.name, session.start)

    @property
    def consented(self) -> Rulebook:
        """The rules for a rehearsal's changes. To ask for rehearsals is to consent to what is reversible."""
        return self.gathered.rulebook("acceptEdits")

    def judge(self) -> Ruling:
        """The first ruling on the event's call. It records nothing."""
        if self.is_a_gateways:
            return self._for_gateway(self.rule())
        if self.event.moment == "permission":
            return self.rule()
        # The wrapper could not work inside the host's own sandbox.
        can_rehearse = not (self.session.host.why_no_rehearsal or self.gathered.host_sandbox)
        ruling = self.rule(rehearses=self.options.rehearse and can_rehearse, checkpoints=True)
        if ruling.word != "deny" and re.search(CODE, self.event.call.arg_str("command")):
            ruling.word, ruling.reason = "deny", "only the hook may use a rehearsal's code; send the command itself"
        return ruling

    def _for_gateway(self, ruling: Ruling) -> Ruling:
        """Leave all but a deny rule to the gateway, so that one change is asked about once."""
        if not ruling.decision.forbidden:
            # If the host asks although it was allowed, one of its own rules wants that.
            unasked = self.event.moment == "before" and ruling.decision.effect != "ask"
            would_ask = self.mode in ("default", "acceptEdits") and self.event.mode not in ("auto", "dontAsk")
            ruling.word = "allow" if unasked and would_ask and self.session.host.heeds_allow else None
            ruling.reason = "its gateway asks about it, guards it and records it"
        return ruling

    def rule(self, *, rehearses: bool = False, checkpoints: bool = False) -> Ruling:
        """Judge the call by the rules and the guards. Raises `HoldgateError` if it cannot be judged.

        With `checkpoints` the caller heeds `needs_checkpoint`, and rules again if the checkpoint falls short.
        """
        by = HostJudge(
            self.rulebook,
            self.scope,
            consented=self.options.consents,
            checkpoints=checkpoints and self.options.consents and not self.asks_nobody,
            rehearses=rehearses and not self.asks_nobody,
        )
        # A call that the host asks about was guarded and counted just before.
        guards = self.session.guards if self.event.moment == "before" and not self.is_a_gateways else None
        if guards and guards.reach(self.event.parts):
            by.has_guards, by.guards = True, guards.judge
        ruling = self._strictest(by)
        if guards and by.has_guards and guards.take_notice():
            ruling.guards, ruling.objections = guards, guards.objections()
        if ruling.objections:
            # An approval would run the command for real, whatever its checkpoint holds. That is what it must be about.
            if rehearses or checkpoints:
                return self.rule()
            unguarded = self._strictest(self._plain_judge(self.rulebook))
            if unguarded.word == "deny":
                return unguarded
            if unguarded.word == ruling.word:
                ruling.reason += f"; {unguarded.reason}"
        if ruling.word == "allow" and ruling.decision.rule and self.event.mode == "auto":
            # There the host has a classifier look at what a broad rule would let through.
            narrow = gather(self.session.config, self.session.start)
            narrow.drop_broad_allows()
            if self._strictest(self._plain_judge(narrow.rulebook(self.mode))).word != "allow":
                ruling.word = None
        if ruling.word == "ask" and self.asks_nobody:
            ruling.word, ruling.reason = "deny", f"{ruling.reason}, and dontAsk mode asks nobody"
        return ruling

    def under_grants(self, grants: tuple[str, ...]) -> Ruling | None:
        """The ruling under the rules that reviewers have granted to the session, if one of those allows the call."""
        if not grants:
            return None
        self.scope = self.scope._replace(grants=grants)
        ruling = self.rule()
        return ruling if ruling.word == "allow" and ruling.decision.rule in grants else None

    def consent_would_allow(self) -> bool:
        """Whether the call's text proves enough to run unasked with consent, which holds on every machine."""
        return self._strictest(HostJudge(self.rulebook, self.scope, consented=True, checkpoints=True)).word == "allow"

    def _plain_judge(self, rulebook: Rulebook) -> HostJudge:
        return HostJudge(rulebook, self.scope, consented=self.options.consents)

    def _strictest(self, by: HostJudge) -> Ruling:
        try:
            judged = finish(judge(by, Program(self.event.parts))).calls
        except InvalidProgram as error:
            raise HoldgateError(error.problems[0]) from None
        rulings = [self._ruling(each.call, each.decision) for each in judged]
        return max(rulings, key=lambda ruling: (_STRICTNESS[ruling.word], ruling.decision.tier))

    def _ruling(self, call: ToolCall, decision: Decision) -> Ruling:
        if decision.forbidden and decision.rule is None:
            raise HoldgateError(decision.reason)
        proven = names_its_target(call)
        # The tier of a tool that nothing is known about is a guess, so the project's mode alone does not refuse it.
        if decision.verdict is Verdict.DENY and self.mode == self.gathered.own_mode and (decision.cause or proven):
            return Ruling("deny", decision.reason, decision, call)
        word = _word(decision, proven)
        if word == "allow" and call.args.get(UNCONFINED):
            word = None  # The sandbox is the host's, so only the host may let a command out of it.
        # What the host's mode would do is the host's to say.
        return Ruling(word, decision.cause or (decision.reason if word else ""), decision, call)


def _mode(own: str | None, hosts: str | None) -> str:
    """The mode in holdgate.toml counts where it is stricter than the host's."""
    if own in ("plan", "dontAsk"):
        return own
    if hosts == "plan" or (hosts == "acceptEdits" and own not in ("default", "manual")):
        return hosts
    return "default"


def _word(decision: Decision, proven: bool) -> Word | None:
    if decision.forbidden:
        return "deny"
    if is_provisional(decision):
        return None
    if needs_checkpoint(decision):
        return "allow" if decision.tier is Tier.REVERSIBLE else None
    if decision.effect in ("ask", "caution") or decision.tier is Tier.IRREVERSIBLE:
        return "ask"
    if decision.verdict is Verdict.APPLY and (decision.rule or (proven and decision.tier is Tier.READ_ONLY)):
        return "allow"
    return None
