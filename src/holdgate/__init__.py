"""A gate between an AI agent and its tools. Each name loads on first use, so importing this costs next to nothing."""

from holdgate._lazy import exports
from holdgate._version import __version__ as __version__

TYPE_CHECKING = False  # Type checkers know this name, and importing `typing` would slow the coding-agent hook.
if TYPE_CHECKING:
    from holdgate.assemble._gate import load_gate
    from holdgate.core._call import ToolCall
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
    from holdgate.core._program import Program
    from holdgate.core._result import Outcome, Report, Result, Status
    from holdgate.core._tiers import Rung, Tier, max_rung_for
    from holdgate.core.contracts._capability import Arg, Capability
    from holdgate.core.registries._action_sets import ActionSet, ToolSet
    from holdgate.core.registries._bind import CachedContract, ContractSource, Use, bind
    from holdgate.core.registries._plan import Plan, gate_program
    from holdgate.core.registries._registry import Registry
    from holdgate.core.registries._render import render_capabilities
    from holdgate.core.registries._simulate import explain, simulate_turns
    from holdgate.core.tools._premises import (
        AlwaysMints,
        FillsSlot,
        Membership,
        Merge,
        MultiField,
        Premise,
        ScalarSet,
        Terminal,
    )
    from holdgate.core.tools._tool import Tool
    from holdgate.core.verification._verifiers import RulesVerifier, VerifierChain
    from holdgate.core.verification._verify import verify_call
    from holdgate.policy._policy import Policy
    from holdgate.runtime._gate import Gate
    from holdgate.runtime._proposal import Proposal
    from holdgate.runtime.events._webhook import Webhook
    from holdgate.runtime.review._approvals import Approvals
else:
    __getattr__, __dir__ = exports(
        __name__,
        {
            "assemble._gate": "load_gate",
            "core.registries._bind": "CachedContract ContractSource Use bind",
            "core._call": "ToolCall",
            "core.contracts._capability": "Arg Capability",
            "core._context": "Context",
            "core._decide": "Decision Verdict",
            "core._errors": "ConfigError ContractError HoldgateError InvalidProgram LedgerError "
            "MissingExtra ProposalError ToolError WiringError",
            "core._limits": "Limits",
            "core.registries._plan": "Plan gate_program",
            "core.tools._premises": "AlwaysMints FillsSlot Membership Merge MultiField Premise ScalarSet Terminal",
            "core._program": "Program",
            "core.registries._registry": "Registry",
            "core.registries._render": "render_capabilities",
            "core._result": "Outcome Report Result Status",
            "core.registries._action_sets": "ActionSet ToolSet",
            "core.registries._simulate": "explain simulate_turns",
            "core._tiers": "Rung Tier max_rung_for",
            "core.tools._tool": "Tool",
            "core.verification._verifiers": "RulesVerifier VerifierChain",
            "core.verification._verify": "verify_call",
            "policy._policy": "Policy",
            "runtime.review._approvals": "Approvals",
            "runtime._gate": "Gate",
            "runtime._proposal": "Proposal",
            "runtime.events._webhook": "Webhook",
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
