"""A gate between an AI agent and its tools. Each name loads on first use, so importing this costs next to nothing."""

from holdgate._lazy import exports
from holdgate._version import __version__ as __version__

TYPE_CHECKING = False  # To import `typing` would double the time in which a rehearsal's view starts.
if TYPE_CHECKING:
    from holdgate.assemble._gate import load_gate as load_gate
    from holdgate.core._call import ToolCall as ToolCall
    from holdgate.core._context import Context as Context
    from holdgate.core._decide import Decision as Decision
    from holdgate.core._decide import Verdict as Verdict
    from holdgate.core._errors import ConfigError as ConfigError
    from holdgate.core._errors import ContractError as ContractError
    from holdgate.core._errors import HoldgateError as HoldgateError
    from holdgate.core._errors import InDoubt as InDoubt
    from holdgate.core._errors import InvalidProgram as InvalidProgram
    from holdgate.core._errors import LedgerError as LedgerError
    from holdgate.core._errors import MissingExtra as MissingExtra
    from holdgate.core._errors import ProposalError as ProposalError
    from holdgate.core._errors import ToolError as ToolError
    from holdgate.core._errors import WiringError as WiringError
    from holdgate.core._limits import Limits as Limits
    from holdgate.core._program import Program as Program
    from holdgate.core._result import Outcome as Outcome
    from holdgate.core._result import Report as Report
    from holdgate.core._result import Result as Result
    from holdgate.core._result import Status as Status
    from holdgate.core._tiers import Rung as Rung
    from holdgate.core._tiers import Tier as Tier
    from holdgate.core._tiers import max_rung_for as max_rung_for
    from holdgate.core.contracts._capability import Arg as Arg
    from holdgate.core.contracts._capability import Capability as Capability
    from holdgate.core.registries._action_sets import ActionSet as ActionSet
    from holdgate.core.registries._action_sets import ToolSet as ToolSet
    from holdgate.core.registries._action_sets import explain as explain
    from holdgate.core.registries._action_sets import simulate_turns as simulate_turns
    from holdgate.core.registries._bind import CachedContract as CachedContract
    from holdgate.core.registries._bind import Use as Use
    from holdgate.core.registries._bind import bind as bind
    from holdgate.core.registries._plan import Plan as Plan
    from holdgate.core.registries._plan import gate_program as gate_program
    from holdgate.core.registries._registry import Registry as Registry
    from holdgate.core.registries._render import render_capabilities as render_capabilities
    from holdgate.core.tools._premises import AlwaysMints as AlwaysMints
    from holdgate.core.tools._premises import FillsSlot as FillsSlot
    from holdgate.core.tools._premises import Membership as Membership
    from holdgate.core.tools._premises import Merge as Merge
    from holdgate.core.tools._premises import MultiField as MultiField
    from holdgate.core.tools._premises import ScalarSet as ScalarSet
    from holdgate.core.tools._premises import Terminal as Terminal
    from holdgate.core.tools._tool import Tool as Tool
    from holdgate.core.verification._verifiers import RulesVerifier as RulesVerifier
    from holdgate.core.verification._verifiers import VerifierChain as VerifierChain
    from holdgate.core.verification._verify import verify_call as verify_call
    from holdgate.ledger._pauses import Pause as Pause
    from holdgate.ledger._records import Event as Event
    from holdgate.policy._policy import Policy as Policy
    from holdgate.runtime._gate import Gate as Gate
    from holdgate.runtime._proposal import Proposal as Proposal
    from holdgate.runtime.events._webhook import Webhook as Webhook
    from holdgate.runtime.review._approvals import Approvals as Approvals
    from holdgate.runtime.undo._undone import Undone as Undone
else:
    __getattr__, __dir__ = exports(__name__)
