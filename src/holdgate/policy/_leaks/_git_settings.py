"""Whether git would print one of its settings that holds a password or a token."""

import re
from collections.abc import Sequence

from holdgate.core._decide import Finding
from holdgate.core._tiers import Tier
from holdgate.policy._files._repository import NoAnswer, Repository
from holdgate.policy._files._secrets import GIT_PASSWORD
from holdgate.policy._leaks._patterns import may_match

_ADDRESSES = ["remote.*url", "insteadof"]


def leak_by_settings(folder: str, name: str, arguments: Sequence[str]) -> Finding | None:
    operands = [word for word in arguments if not word.startswith("-")]
    keys: list[str] | None
    if name == "git remote":
        keys = _ADDRESSES if arguments else []
    elif name.startswith("git remote ") or (name == "git ls-remote" and (not operands or "--get-url" in arguments)):
        keys = _ADDRESSES
    elif name == "git config list" or {"-l", "--list"} & {*arguments}:
        keys = None
    else:
        keys = operands if name in ("git config", "git config get") else []
    try:
        settings = Repository(folder).settings if keys != [] else []
    except NoAnswer:
        return None
    if any(re.search(GIT_PASSWORD, f"{key}={value}") and may_match(keys, key) for key, value in settings):
        return Finding(Tier.READ_ONLY, "caution", "it prints git's settings, which hold a password", volatile=True)
    return None
