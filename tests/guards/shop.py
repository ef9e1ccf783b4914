"""A shop whose tools count their effects."""

from holdgate import Context, Tier, ToolCall, ToolSet


def shop_tools(effects, refund_tier=Tier.REVERSIBLE):
    tools = ToolSet()

    @tools.tool(tier=refund_tier, undo=None if refund_tier is Tier.IRREVERSIBLE else lambda ctx, call: None)
    def refund(order: str = "o-1", cents: float | str | None = None, fail: bool = False) -> None:
        """Refund an order."""
        if fail:
            raise ConnectionRefusedError("the bank is closed")
        effects.append(("refund", order, cents))

    @tools.tool(tier=Tier.READ_ONLY)
    def run_tests(branch: str = "main", fail: bool = False) -> None:
        """Run the tests."""
        if fail:
            raise AssertionError("red")

    @tools.tool(tier=Tier.REVERSIBLE)
    def deploy(branch: str = "main") -> None:
        """Deploy a branch."""
        effects.append(("deploy", branch))

    @tools.tool(tier=Tier.READ_ONLY)
    def search(found: object) -> object:
        """Return what it is given, as a search of the contacts would find it."""
        return found

    @tools.tool(tier=Tier.REVERSIBLE)
    def send(ctx: Context, to: object = None, body: str = "") -> None:
        """Send a message."""
        effects.append(("send", to, ctx.principal) if ctx.principal else ("send", to))

    return tools


def call(name, **args):
    return ToolCall(name, args)


def refund(cents=1, **args):
    return call("refund", cents=cents, **args)
