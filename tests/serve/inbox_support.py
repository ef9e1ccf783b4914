"""A small shop whose effects can be counted, and an inbox for it on a real port."""

import html
import re
import subprocess
import threading
from contextlib import contextmanager
from datetime import date
from typing import Literal

import httpx2
from pydantic import SecretStr
from starlette.requests import Request
from starlette.responses import Response

from holdgate import Context, Gate, ScalarSet, Status, Tier, ToolCall, ToolSet
from holdgate.core._result import Report
from holdgate.serve._listener import Listener

TOKENS = {"alice": "alice-0123456789abcdef", "bob": "bob-0123456789abcdef"}
MARKUP = '</textarea></div><script>window.owned = 1</script><img src=x onerror="window.owned = 1">'

tools = ToolSet()


class Shop:
    def __init__(self, **options):
        self.effects = []
        self.prices = {"lamp": 30}
        self.stock = {"lamp": 5, "desk": 2}
        self.restocking = None  # Called before each change of the stock, an undo's too.
        self.release = threading.Event()
        self.gate = Gate(tools, **{"state": self, "name": "shop", **options})

    def hold(self, name, **args):
        return self.gate.proposal(self.gate.execute(name, args).proposal_id)

    def hold_for(self, principal, name, **args):
        return self.gate.proposal(self.gate.execute(name, args, principal=principal).proposal_id)

    def email(self, body="Hello", **args):
        return self.hold("send_email", to="a@example.com", body=body, **args)

    def emails(self, *bodies, **options):
        calls = [ToolCall("send_email", {"to": "a@example.com", "body": body}) for body in bodies]
        outcome = self.gate.run(calls, **options)
        return [self.gate.proposal(result.proposal_id) for result in outcome.results]

    def restock(self, **counts):
        """A run that needs no approval, by its id."""
        return self.gate.run([ToolCall("set_stock", {"item": item, "count": n}) for item, n in counts.items()]).id

    def in_doubt(self):
        return self.gate.proposal(self.gate.approve(self.hold("charge", cents=500).id).proposal_id)

    def status(self, proposal):
        return self.gate.proposal(proposal.id).status

    @property
    def last_run(self):
        return self.gate.approvals.proposals()[-1].run_id

    @property
    def sent(self):
        return [effect["body"] for effect in self.effects]


@tools.tool(tier=Tier.IRREVERSIBLE, ask=lambda call: f"Email {call.args['to']}?")
def send_email(
    ctx: Context[Shop],
    to: str,
    body: str,
    priority: Literal["low", "high"] | None = None,
    copies: int | None = None,
    on: date | None = None,
    track: bool | None = None,
    cc: list[str] | None = None,
    password: SecretStr | None = None,
) -> str:
    """Send an email."""
    if body == "fail":
        raise RuntimeError("the mail server said no")
    if body == "slow":
        ctx.state.release.wait(60)
    ctx.state.effects.append(dict(ctx.call.args))
    return "sent"


@tools.tool(
    tier=Tier.EXTERNAL_REVERSIBLE, premise=ScalarSet("price", lambda shop, call: shop.prices[call.args["item"]])
)
def set_price(ctx: Context[Shop], item: str, price: int) -> None:
    """Set an item's price."""
    ctx.state.prices[item] = price


@tools.tool(tier=Tier.REVERSIBLE, premise=ScalarSet("count", lambda shop, call: shop.stock[call.args["item"]]))
def set_stock(ctx: Context[Shop], item: str, count: int) -> None:
    """Set how many of an item there are."""
    if ctx.state.restocking:
        ctx.state.restocking()
    ctx.state.stock[item] = count


@tools.tool(tier=Tier.IRREVERSIBLE)
def refund(ctx: Context[Shop], amount: float, currency: str = "EUR") -> None:
    """Refund an amount."""
    ctx.state.effects.append({"amount": amount, "currency": currency})


@tools.tool(tier=Tier.IRREVERSIBLE)
def charge(ctx: Context[Shop], cents: int):
    """Charge a card. The first attempt never hears back."""
    ctx.state.effects.append({"cents": cents})
    first = len(ctx.state.effects) == 1
    return Report(error="the bank did not answer", status=Status.IN_DOUBT) if first else "charged"


def saved_during_a_script(agent, script, mine):
    """The agent runs a script that nobody can read, and its user works meanwhile."""
    agent.send("PreToolUse", **(call := agent.shell_call("sh script")))
    subprocess.run(["sh", "-ec", f"{mine}; {script}"], check=True)
    agent.report(call)


@contextmanager
def served(app):
    listener = Listener()
    thread = threading.Thread(target=listener.serve, args=[app])
    thread.start()
    try:
        yield listener.url
    finally:
        listener.stop()
        thread.join()


@contextmanager
def behind_a_proxy(app_for, prefix):
    """Serve `app_for(public host)` behind a proxy that takes `prefix` off each path and sends its own Host."""

    async def proxy(scope, receive, send):
        if scope["type"] == "http":
            request = Request(scope, receive)
            target = f"{upstream}{request.url.path.removeprefix(prefix)}?{request.url.query}"
            headers = [(name, value) for name, value in request.headers.items() if name != "host"]
            async with httpx2.AsyncClient(trust_env=False, timeout=30, verify=False) as http:
                answer = await http.request(request.method, target, headers=headers, content=await request.body())
            await Response(answer.content, answer.status_code, answer.headers)(scope, receive, send)

    async def with_root_path(scope, receive, send):
        await app({**scope, "root_path": prefix}, receive, send)

    with served(proxy) as public:
        app = app_for(public.removeprefix("http://"))
        with served(with_root_path) as upstream:
            yield public + prefix


def client(url, name="alice"):
    headers = {"authorization": f"Bearer {TOKENS[name]}"} if name else {}
    return httpx2.Client(base_url=url, headers=headers, trust_env=False, timeout=30, verify=False)


def text_of(answer):
    """What a page says, without its tags."""
    return " ".join(
        html.unescape(re.sub(r"</?(?:a|b|bdi|code|del|ins|span)\b[^>]*>|(<[^>]*>)", _gap, answer.text)).split()
    )


def _gap(tag):
    return " " if tag[1] else ""


def ids_on(answer):
    return re.findall(r'<article[^>]* data-id="(\w+)"', answer.text)


def link_of(answer, relation):
    found = re.search(rf'href="([^"]*)" rel="{relation}"', answer.text)
    return found and html.unescape(found[1])
