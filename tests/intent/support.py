"""What the plain-language tests share: the cases, a stand-in for sdkt, and a real git repository."""

import json
import os
import re
import shlex
import subprocess
from pathlib import Path

HERE = Path(__file__).parent
CONTRACT = "CDO5TKQUEGINSQMX4NE62AGR2FSANGTOVV5Z77AQHQBFT5VGV4DUTAX3"
TESTNET_URL, TESTNET_PASSPHRASE = "https://soroban-testnet.stellar.org", "Test SDF Network ; September 2015"
NET = ["--rpc-url", TESTNET_URL, "--network-passphrase", TESTNET_PASSPHRASE]
JSON = ["--format", "json"]


def cases(profile):
    return [json.loads(line) for line in (HERE / f"{profile}-requests.jsonl").read_text("utf-8").splitlines()]


def wordings(profile):
    """Pairs of a request and what is expected of it."""
    lines = (HERE / f"{profile}-wordings.txt").read_text("utf-8").splitlines()
    return [tuple(line.rsplit(" => ", 1)) for line in lines if line and not line.startswith("#")]


# Written apart from the profiles, so that a mistake in one of them shows.
READS = {
    "git": re.compile(
        r"(status|diff|log|show|blame|grep|ls-files|ls-tree|check-ignore|describe|shortlog|rev-list|rev-parse|merge-base"
        r"|version|count-objects|(branch|tag) --list|stash (list|show)|reflog show|remote get-url|worktree list"
        r"|config( --global| --local| --show-origin)* --(get|get-regexp|list))( .*)?"
        r"|branch --show-current|remote -v|submodule status"
    ),
    "sdkt": re.compile(
        r"(wasm (inspect|metadata)|inspect|health|verify|diff|audit|release-assurance|storage analyze|events|call"
        r"|network (list|check)|project status|fee estimate|tx simulate|doctor)( .*)?"
    ),
}
REQUESTS = {name: [case["request"] for case in cases(name)] + [text for text, _ in wordings(name)] for name in READS}
REQUESTS["sdkt"] = [text.replace("CID", CONTRACT) for text in REQUESTS["sdkt"]]


class StandIn:
    """Takes the place of sdkt: it records each argv, then runs `script`."""

    def __init__(self, folder, monkeypatch):
        self.program, self.log = folder / "stand-in", folder / "stand-in.log"
        self.does("""echo '{"ok": true}'""")
        monkeypatch.setenv("SDKT_AGENT_BIN", str(self.program))
        monkeypatch.delenv("SDKT_AGENT_BIN_ARGS", raising=False)

    def does(self, script):
        log = shlex.quote(str(self.log))
        self.program.write_text(f"#!/bin/sh\nprintf '%s\\0' \"$@\" >> {log}\necho >> {log}\n{script}\n")
        self.program.chmod(0o755)

    @property
    def calls(self):
        return [line.split("\0")[:-1] for line in self.log.read_text().splitlines()] if self.log.exists() else []


def build_repository(folder):
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")} | {"HOME": str(folder)}
    subprocess.run(["bash", HERE / "git-fixture.sh", folder / "git"], check=True, capture_output=True, env=env)
    return folder / "git" / "repo"


def snapshot(folder):
    return {path: path.read_bytes() if path.is_file() else None for path in folder.rglob("*")}
