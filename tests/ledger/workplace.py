"""A project whose one tool appends a line to a file, and whose worker can be made to die at a chosen step."""

from collections import Counter

TOOLS = '''
import os, signal, time
from holdgate import Context, Tier, ToolSet
from holdgate.ledger._ledger import Ledger

tools = ToolSet()
DIE_AT, calls_left = os.environ.get("DIE_AT"), int(os.environ.get("DIE_AFTER", 0))


def reach(step):
    global calls_left
    if step == DIE_AT:
        calls_left -= 1
        if calls_left < 0:
            os.kill(os.getpid(), signal.SIGKILL)


@tools.tool(tier=Tier.IRREVERSIBLE)
def send(ctx: Context[None], number: int, seconds: float = 0) -> None:
    """Send something."""
    reach("claimed")
    with open(os.path.join(os.path.dirname(__file__), "sent"), "a") as sent:
        sent.write(f"{number}\\n")
    reach("handler")
    time.sleep(seconds)


finish = Ledger.finish
Ledger.finish = lambda self, change: reach("recording") or finish(self, change)
'''


def set_up(folder, ledger, lease=2):
    (folder / "workplace_tools.py").write_text(TOOLS)
    (folder / "sent").touch()
    settings = f'tools = ["workplace_tools.py:tools"]\nledger = "{ledger}"\n[approvals]\nlease = {lease}\n'
    (folder / "holdgate.toml").write_text(settings)


def program(numbers, **more):
    return [{"name": "send", "args": {"number": number, **more}} for number in numbers]


def sent(folder):
    return Counter(map(int, (folder / "sent").read_text().split()))
