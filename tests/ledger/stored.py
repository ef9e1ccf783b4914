"""The tools behind the ledgers in `formats/`. Their contracts are stored there, so they may never change."""

from holdgate import Arg, Capability, Context, Gate, ScalarSet, Tier, ToolSet
from holdgate.guards import Budget, Needs, Origin


class Shop:
    def __init__(self, cents=300):
        self.cents = cents
        self.sent = []


def stored_tools():
    tools = ToolSet()

    @tools.tool(tier=Tier.REVERSIBLE, premise=ScalarSet("cents", lambda shop, call: shop.cents))
    def set_price(ctx: Context[Shop], cents: int) -> None:
        """Set the price."""
        ctx.state.cents = cents

    @tools.tool(tier=Tier.IRREVERSIBLE)
    def send(ctx: Context[Shop], to: str) -> str:
        """Send the offer."""
        if to == "crash":
            raise KeyboardInterrupt
        ctx.state.sent.append(to)
        return "sent"

    key = Capability("set_key", "Set the key.", tier=Tier.IRREVERSIBLE, args=[Arg("key", "string", secret=True)])
    tools.add(key, lambda ctx, call: ctx.state.sent.append(call.args["key"]))
    return tools.add(Capability("publish", "Publish it.", tier=Tier.EXTERNAL_REVERSIBLE), lambda ctx, call: "done")


def bank(paid):
    """A gate with guards, whose payments go into the list `paid`."""
    tools = ToolSet()

    @tools.tool(tier=Tier.REVERSIBLE)
    def credit(to: str, cents: int) -> None:
        """Credit an account."""
        paid.append(cents)

    @tools.tool(tier=Tier.IRREVERSIBLE)
    def wire(cents: int) -> None:
        """Wire money."""
        paid.append(cents)

    budget = Budget("credit", 5000, amount="args.cents", per="1d", key="principal")
    return Gate(tools, name="bank", guards=[budget, Origin("credit", "to"), Needs("wire", {"supervisor": 2})])
