"""A gate between an AI agent and its tools. Each name loads on first use, so importing this costs next to nothing."""

from holdgate._lazy import exports

__version__ = "0.1.0"

TYPE_CHECKING = False  # Type checkers know this name, and importing `typing` would slow the editor hook.
if TYPE_CHECKING:
    from holdgate.cli._wiring import load_gate
    from holdgate.core._bind import CachedContract, ContractSource, Use, bind
    from holdgate.core._call import ToolCall
    from holdgate.core._capability import Arg, Capability
    from holdgate.core._context import Context
    from holdgate.core._decide import Decision, Verdict
    from holdgate.core._errors import (
        ConfigError,
        ContractError,
        HoldgateError,
        InvalidProgram,
        LedgerError,
        MissingExtra,
        ProposalError,
        ToolError,
        WiringError,
    )
    from holdgate.core._limits import Limits
    from holdgate.core._plan import Plan, gate_program
    from holdgate.core._premises import (
        AlwaysMints,
        FillsSlot,
        Membership,
        Merge,
        MultiField,
        Premise,
        ScalarSet,
        Terminal,
    )
    from holdgate.core._program import Program
    from holdgate.core._registry import Registry
    from holdgate.core._render import render_capabilities
    from holdgate.core._result import Outcome, Report, Result, Status
    from holdgate.core._sets import ActionSet, ToolSet
    from holdgate.core._simulate import explain, simulate_turns
    from holdgate.core._tiers import Rung, Tier, max_rung_for
    from holdgate.core._tool import Tool
    from holdgate.core._verifiers import RulesVerifier, VerifierChain
    from holdgate.core._verify import verify_call
    from holdgate.policy._policy import Policy
    from holdgate.runtime._approvals import Approvals
    from holdgate.runtime._gate import Gate
    from holdgate.runtime._proposal import Proposal
    from holdgate.runtime._webhook import Webhook
else:
    __getattr__, __dir__ = exports(
        __name__,
        {
            "cli._wiring": "load_gate",
            "core._bind": "CachedContract ContractSource Use bind",
            "core._call": "ToolCall",
            "core._capability": "Arg Capability",
            "core._context": "Context",
            "core._decide": "Decision Verdict",
            "core._errors": "ConfigError ContractError HoldgateError InvalidProgram LedgerError "
            "MissingExtra ProposalError ToolError WiringError",
            "core._limits": "Limits",
            "core._plan": "Plan gate_program",
            "core._premises": "AlwaysMints FillsSlot Membership Merge MultiField Premise ScalarSet Terminal",
            "core._program": "Program",
            "core._registry": "Registry",
            "core._render": "render_capabilities",
            "core._result": "Outcome Report Result Status",
            "core._sets": "ActionSet ToolSet",
            "core._simulate": "explain simulate_turns",
            "core._tiers": "Rung Tier max_rung_for",
            "core._tool": "Tool",
            "core._verifiers": "RulesVerifier VerifierChain",
            "core._verify": "verify_call",
            "policy._policy": "Policy",
            "runtime._approvals": "Approvals",
            "runtime._gate": "Gate",
            "runtime._proposal": "Proposal",
            "runtime._webhook": "Webhook",
        },
    )

__all__ = [
    "ActionSet",
    "AlwaysMints",
    "Approvals",
    "Arg",
    "CachedContract",
    "Capability",
    "ConfigError",
    "Context",
    "ContractError",
    "ContractSource",
    "Decision",
    "FillsSlot",
    "Gate",
    "HoldgateError",
    "InvalidProgram",
    "LedgerError",
    "Limits",
    "Membership",
    "Merge",
    "MissingExtra",
    "MultiField",
    "Outcome",
    "Plan",
    "Policy",
    "Premise",
    "Program",
    "Proposal",
    "ProposalError",
    "Registry",
    "Report",
    "Result",
    "RulesVerifier",
    "Rung",
    "ScalarSet",
    "Status",
    "Terminal",
    "Tier",
    "Tool",
    "ToolCall",
    "ToolError",
    "ToolSet",
    "Use",
    "Verdict",
    "VerifierChain",
    "Webhook",
    "WiringError",
    "bind",
    "explain",
    "gate_program",
    "load_gate",
    "max_rung_for",
    "render_capabilities",
    "simulate_turns",
    "verify_call",
]
