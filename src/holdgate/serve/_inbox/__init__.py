"""The web inbox: pages and a JSON API over a ledger's proposals."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any

from holdgate._lazy import require
from holdgate.core._errors import WiringError
from holdgate.runtime._gate import Gate
from holdgate.runtime.review._approvals import Approvals
from holdgate.runtime.review._reviewers import Reviewer
from holdgate.serve._listener import App
from holdgate.serve._tokens import Tokens


def inbox_app(
    source: Gate | Approvals,
    /,
    *,
    tokens: str | Mapping[str, str] | None = None,
    hosts: Iterable[str] = (),
    authenticate: Callable[[Any], Reviewer | Awaitable[Reviewer | None] | None] | None = None,
) -> App:
    """The inbox as an ASGI application, which may be mounted under a prefix. It shows all of the ledger's gates.

    Args:
        source: With `Approvals` the inbox only decides. With a `Gate` it also runs and undoes that gate's calls.
        tokens: One token, or a mapping from each reviewer's name to theirs. The name goes into the audit trail.
        hosts: The public names under which it is reached, each with its port if it has one.
        authenticate: In place of `tokens`, your own sign-in. It is given each Starlette request, without its body,
            and returns the `Reviewer` who sent it, or None. It may be async.
    """
    if not isinstance(source, Gate | Approvals):
        raise WiringError(f"{type(source).__name__} has no proposals; give inbox_app a Gate, or Approvals(ledger)")
    if authenticate is not None and (tokens is not None or not callable(authenticate)):
        raise WiringError("give inbox_app either tokens, or as authenticate a function of the request")
    require("web", "starlette", "jinja2")
    from holdgate.serve._inbox._app import build

    return build(source, authenticate or Tokens({} if tokens is None else tokens), hosts)
