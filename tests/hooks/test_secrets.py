from pathlib import Path

from tests.hooks.support import Agent, events, records


def test_the_ledger_gets_no_secret_that_a_command_printed():
    Path(".env").write_text("KEY=fake-secret-1\n")
    Path("show.sh").write_text("cat .env")

    assert Agent("claude").run("sh show.sh").done.stdout == "KEY=fake-secret-1\n"

    stored = repr([records(), events(), [path.read_bytes() for path in Path.home().parent.rglob("ledger.db*")]])
    assert "KEY=[secret]" in stored
    assert "fake-secret" not in stored
