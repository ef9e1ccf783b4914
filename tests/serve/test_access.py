import base64
import random

import pytest

from holdgate import WiringError
from holdgate.serve._access import CALLER, CheckSite, RequireToken
from holdgate.serve._listener import Listener
from holdgate.serve._tokens import Tokens
from tests.serve.inbox_support import TOKENS, client, served

LONG = "0123456789abcdef"


@pytest.fixture(scope="module")
def guarded():
    """A guarded server's URL, and the callers who got through."""
    callers = []

    async def app(scope, receive, send):
        if scope["type"] == "http":
            callers.append(scope[CALLER])
            await send({"type": "http.response.start", "status": 204})
            await send({"type": "http.response.body"})

    with served(CheckSite(RequireToken(app, Tokens(TOKENS)), ["inbox.example.com"])) as url:
        yield url, callers


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 204),
        ({"host": "localhost:PORT", "origin": "http://localhost:PORT"}, 204),
        ({"host": "[::1]:PORT"}, 204),
        ({"host": "Inbox.Example.com", "origin": "https://inbox.example.com"}, 204),
        ({"origin": "https://inbox.example.com"}, 204),
        ({"host": "other.example"}, 403),
        ({"host": "other.example", "origin": "http://other.example"}, 403),
        ({"host": "localhost.other.example"}, 403),
        ({"host": "other.example@localhost"}, 403),
        ({"origin": "http://other.example"}, 403),
        ({"origin": "http://127.0.0.1:1"}, 403),
        ({"origin": "https://inbox.example.com:8443"}, 403),
        ({"origin": "null"}, 403),
        ({"authorization": "Bearer"}, 401),
        ({"authorization": "Bearer alice"}, 401),
        ({"authorization": f"Bearer {TOKENS['alice']}x"}, 401),
        ({"authorization": f"Basic {TOKENS['alice']}"}, 401),
    ],
)
def test_only_a_known_token_from_the_servers_own_site_gets_through(guarded, headers, status):
    url, callers = guarded
    callers.clear()
    with client(url) as http:
        sent = {name: value.replace("PORT", url.rpartition(":")[2]) for name, value in headers.items()}
        assert http.post("/", headers=sent).status_code == status
    assert callers == ["alice"] * (status == 204)


def test_tokens_are_read_with_their_names():
    tokens = Tokens.parse([f"alice=a{LONG}, bob=b{LONG}==", f"c{LONG}=="])

    assert [tokens.name_of(text) for text in (f"a{LONG}", f"b{LONG}==", f"c{LONG}==")] == ["alice", "bob", ""]
    assert [tokens.name_of(text) for text in ("", LONG, "\ud800")] == [None] * 3
    assert tokens.generated is None


@pytest.mark.parametrize("size", [16, 20, 24, 32, 64])
def test_a_base64_token_needs_no_name(size):
    token = base64.b64encode(random.Random(size).randbytes(size)).decode()

    assert Tokens.parse([token]).name_of(token) == ""


def test_without_a_token_a_new_one_is_made():
    first, second = Tokens.parse([]), Tokens.parse([""])

    assert first.name_of(first.generated) == ""
    assert first.name_of(second.generated) is None


@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        (["alice=hunter2"], "at least 16"),
        (["someone@example.com="], "has no token"),
        (["alexandra-jones="], "has no token"),
        ([f"bob={LONG},a.rather.long.name.of.someone="], "has no token"),
        (["alice=$HOLDGATE_ALICES_TOKEN"], "name of a variable"),
        ([f"alice=hunter2 {LONG}"], "no spaces"),
        ([f"alice=hunter2{LONG}", f"bob=hunter2{LONG}"], "same token"),
        ([f"alice=hunter2{LONG}", f"alice={LONG}"], "same name"),
    ],
)
def test_an_unfit_token_is_refused_without_being_repeated(entries, cause):
    with pytest.raises(WiringError, match=cause) as refusal:
        Tokens.parse(entries)
    assert "hunter2" not in str(refusal.value)


def test_a_cookie_stands_for_its_token_until_either_ends():
    tokens = Tokens(TOKENS)
    cookie = tokens.cookie_for("bob", 60)

    assert tokens.name_of_cookie(cookie) == "bob"
    assert tokens.name_of(cookie) is None
    assert tokens.name_of_cookie(tokens.cookie_for("bob", -5)) is None
    assert tokens.name_of_cookie("9" + cookie) is None
    assert Tokens({"bob": LONG}).name_of_cookie(cookie) is None


def test_a_server_listens_on_loopback_and_says_when_its_port_is_taken():
    listener = Listener()
    with listener.socket:
        assert listener.socket.getsockname()[0] == "127.0.0.1"
        with pytest.raises(WiringError, match="choose another --host or --port"):
            Listener(port=listener.port)


def test_a_url_is_no_host():
    with pytest.raises(WiringError, match="is not a host"):
        CheckSite(None, ["https://inbox.example.com/"])


def test_tokens_may_come_from_a_file_as_an_editor_saves_it():
    tokens = Tokens.parse([f"\ufeffalice = a{LONG}\r\nbob =b{LONG}\r\n"])
    assert [tokens.name_of(f"{letter}{LONG}") for letter in "ab"] == ["alice", "bob"]
