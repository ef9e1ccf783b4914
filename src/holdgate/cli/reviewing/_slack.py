"""`holdgate slack`, which posts held calls to Slack."""

import threading
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from typing import Annotated

import typer

from holdgate._lazy import require
from holdgate.assemble._for_commands import TOOL_KEYS
from holdgate.cli._open_gate import GateOptions, opened_ledger, tell_that_rules_stay, tell_what_is_left_out
from holdgate.cli._output import complain
from holdgate.cli.reviewing._worker import stop_on_signals
from holdgate.config._project import FILE_NAME
from holdgate.core._errors import WiringError
from holdgate.core._sync_async import BLOCKING, finish
from holdgate.runtime._gate import setup_of
from holdgate.runtime.review._worker import Worker


def slack(
    options: GateOptions,
    channel: Annotated[str | None, typer.Option(metavar="ID", help="The channel to post to.")] = None,
    inbox_url: Annotated[str | None, typer.Option(metavar="URL", help="The inbox that messages link to.")] = None,
    manifest: Annotated[bool, typer.Option("--manifest", help="Print the Slack app's manifest, and stop.")] = False,
) -> None:
    """Post each held call to Slack, where reviewers approve or reject it."""
    if manifest:
        typer.echo(files("holdgate.serve._slack").joinpath("manifest.json").read_text(), nl=False)
        return
    settings = options.settings
    if left_out := settings.left_out("slack", "reviewers"):
        raise WiringError(settings.untrusted_words(left_out))
    tell_what_is_left_out(settings, settings.left_out(*TOOL_KEYS))
    given = {key: value for key, value in {"channel": channel, "inbox_url": inbox_url}.items() if value}
    table = settings.values["slack"] = {**settings.values.get("slack", {}), **given}
    if not table.get("channel"):
        raise WiringError(f"no channel is named; give --channel, or channel under [slack] in {FILE_NAME}")
    if not table.get("inbox_url", "https://").startswith(("https://", "http://")):
        raise WiringError("the inbox's URL must start with https:// or http://")
    require("slack", "slack_sdk")
    from holdgate.serve._slack._service import serve_slack

    stop, wake = threading.Event(), threading.Event()
    stop_on_signals(stop, wake)
    with opened_ledger(settings, options.ledger, serving=True) as (approvals, gate):
        if gate is None:
            serve_slack(settings, approvals, stop, wake.set, complain)
            return
        tell_that_rules_stay(settings)
        with ThreadPoolExecutor(1) as pool:
            service = pool.submit(serve_slack, settings, approvals, stop, wake.set, complain)
            service.add_done_callback(lambda _: stop.set())
            try:
                finish(Worker(setup_of(gate), BLOCKING, stop=stop, wake=wake).work(1.0, complain))
            finally:
                stop.set()
            service.result()
