"""Who may reach a server: the tokens that it accepts, and the check for them."""

import hashlib
import hmac
import re
import secrets
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Self

from holdgate.core._errors import WiringError
from holdgate.core._text import quote

_SHORTEST_TOKEN = 16


class Tokens:
    """The tokens that a server accepts: one, or a mapping from each holder's name. An unnamed one has the name ""."""

    generated: str | None = None
    """The token that was made because none was given. It is the only one that may be shown."""

    def __init__(self, tokens: str | Mapping[str, str]) -> None:
        named = {"": tokens} if isinstance(tokens, str) else tokens
        if not isinstance(named, Mapping) or not named:
            raise WiringError('no token is given; pass one, or a mapping such as {"alice": TOKEN}')
        for name, token in named.items():
            if not isinstance(token, str) or len(token) < _SHORTEST_TOKEN or not re.fullmatch("[!-~]+", token):
                raise WiringError(
                    f"the token{f' of {quote(str(name))}' if name else ''} needs at least {_SHORTEST_TOKEN} ASCII "
                    "characters and no spaces; make one with: openssl rand -hex 24"
                )
            if re.fullmatch(r"\$\w+|\$\{\w+\}", token):
                raise WiringError("a token is the name of a variable, which nothing has replaced; give its value")
        if len(set(named.values())) < len(named):
            raise WiringError("two names have the same token; give each its own, or nobody can tell who decided")
        # Digests have one length, so comparing them gives away neither a token's length nor its beginning.
        self._digests = {str(name): _digest(token) for name, token in named.items()}

    @classmethod
    def parse(cls, entries: Iterable[str]) -> Self:
        """Read `NAME=TOKEN` and `TOKEN` entries, which commas or line breaks part. With none, make a token."""
        named: dict[str, str] = {}
        for entry in filter(None, map(str.strip, re.split("[,\n\ufeff]", ",".join(entries)))):
            name, _, token = map(str.strip, entry.partition("="))
            if "=" not in entry or _is_padded_base64(entry):
                name, token = "", entry
            elif not token.strip("="):
                raise WiringError("a name has no token after its =; if a variable should give it, set that variable")
            if name in named:
                raise WiringError("two tokens have the same name, or none; write each as NAME=TOKEN with its own name")
            named[name] = token
        generated = None if named else secrets.token_urlsafe(24)
        tokens = cls(generated or named)
        tokens.generated = generated
        return tokens

    @property
    def has_unnamed(self) -> bool:
        return "" in self._digests

    @property
    def names(self) -> list[str]:
        return [name for name in self._digests if name]

    def name_of(self, token: str) -> str | None:
        """The name of a token, or None if it is not accepted."""
        return self._match(_digest(token), lambda digest: digest)

    def cookie_for(self, name: str, seconds: float) -> str:
        """A stand-in for a token, fit for a cookie: it does not reveal the token, is like no other, and expires."""
        claim = f"{int(time.time() + seconds)}-{secrets.token_hex(16)}"
        return f"{claim}.{_sign(self._digests[name], claim).decode()}"

    def name_of_cookie(self, cookie: str) -> str | None:
        claim, _, signature = cookie.partition(".")
        if not (parts := re.fullmatch("([0-9]{1,12})-[0-9a-f]+", claim)) or int(parts[1]) < time.time():
            return None
        return self._match(signature.encode(errors="replace"), lambda digest: _sign(digest, claim))

    def _match(self, given: bytes, expected: Callable[[bytes], bytes]) -> str | None:
        found = [name for name, digest in self._digests.items() if hmac.compare_digest(given, expected(digest))]
        return found[0] if found else None


def _is_padded_base64(entry: str) -> bool:
    """Whether the = at an entry's end is a token's padding. In doubt it is a name, whose token is missing."""
    if re.fullmatch(r"[\w+/-]+==", entry):
        return True
    random = entry not in (entry.lower(), entry.upper()) and len(entry) >= 28 and len(entry) % 4 == 0
    return random and re.fullmatch(r"[\w+/-]+[AEIMQUYcgkosw048]=", entry) is not None


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="backslashreplace")).digest()


def _sign(key: bytes, text: str) -> bytes:
    return hmac.new(key, text.encode(), "sha256").hexdigest().encode()
