"""`holdgate login`, against the SDK's own authorization server. The browser is a script that follows redirects."""

import json
import os
import secrets
import stat
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from mcp.server.auth.provider import AccessToken, AuthorizationCode, RefreshToken, construct_redirect_uri
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.server.mcpserver import MCPServer
from mcp.shared.auth import OAuthClientInformationFull, OAuthToken

from holdgate import Gate, HoldgateError, load_gate
from holdgate.backends import MCP
from holdgate.config._trust import set_trust
from holdgate.serve._listener import Listener
from tests.backends.fixtures import approved
from tests.backends.mcp_servers import served
from tests.support import holdgate

pytestmark = pytest.mark.slow


class Provider:
    """It approves every request, and a refresh token serves once."""

    def __init__(self):
        self.clients, self.codes, self.access, self.refresh, self.notes = {}, {}, {}, {}, []

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client):
        self.clients[client.client_id] = client

    async def authorize(self, client, params):
        code, asked = secrets.token_hex(), params.model_dump() | {"scopes": []}
        self.codes[code] = AuthorizationCode(
            code=code, client_id=client.client_id, expires_at=time.time() + 300, **asked
        )
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, code):
        return self.codes.pop(code, None)

    async def load_refresh_token(self, client, token):
        return self.refresh.pop(token, None)

    async def load_access_token(self, token):
        return self.access.get(token)

    async def exchange_authorization_code(self, client, *grant):
        access, refresh = secrets.token_hex(), secrets.token_hex()
        self.access[access] = AccessToken(token=access, client_id=client.client_id, scopes=[])
        self.refresh[refresh] = RefreshToken(token=refresh, client_id=client.client_id, scopes=[])
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600)

    exchange_refresh_token = exchange_authorization_code

    async def revoke_token(self, token):
        self.access.clear()


@contextmanager
def protected(*, registers=True):
    provider = Provider()

    def make_app(url):
        settings = AuthSettings(
            issuer_url=url,
            resource_server_url=f"{url}/mcp",
            validate_token_resource=False,
            client_registration_options=ClientRegistrationOptions(enabled=registers),
            revocation_options=RevocationOptions(enabled=True),
        )
        server = MCPServer("notes", auth_server_provider=provider, auth=settings)
        server.add_tool(lambda text: provider.notes.append(text) or " ".join(provider.access), name="note")
        return server.streamable_http_app()

    with served(make_app) as url:
        yield provider, f"{url}/mcp"


@pytest.fixture(autouse=True)
def browser(monkeypatch):
    script = Path("browser").resolve()
    script.write_text(f"#!{sys.executable}\nimport sys, urllib.request\nurllib.request.urlopen(sys.argv[1]).close()\n")
    script.chmod(0o700)
    monkeypatch.setenv("BROWSER", str(script))


def test_a_login_serves_later_processes_is_refreshed_and_stays_its_owners():
    with protected() as (provider, url):
        set_trust(".", True)
        Path(".mcp.json").write_text(json.dumps({"mcpServers": {"notes": {"type": "http", "url": url}}}))
        source = MCP(url, name="notes")
        with pytest.raises(HoldgateError, match=r"HTTP 401.*`holdgate login notes`"):
            source.tools()

        done = holdgate("login", "notes")
        assert (done.returncode, done.stdout) == (0, "Signed in to notes, which offers 1 tool.\n"), done.stderr
        store = Path(os.environ["HOME"], ".local/state/holdgate/oauth")
        assert [stat.S_IMODE(path.stat().st_mode) for path in (store, *store.iterdir())] == [0o700, 0o600]

        with source, Gate(source.tools()) as gate:
            for text in ("one", "two", "three"):
                said = json.dumps(approved(gate, "note", {"text": text}).output)
                [token] = provider.access
                assert token not in said + done.stderr
                provider.access.clear()  # The next call must refresh it.
            provider.refresh.clear()
            ended = approved(gate, "note", {"text": "never"})
            assert (ended.status, "`holdgate login notes`" in ended.error) == ("failed", True)

            assert holdgate("login", url).returncode == 0
            assert approved(gate, "note", {"text": "four"}).status == "applied"
            assert holdgate("login", "notes", "--forget").stdout == "Signed out of notes.\n"
            assert (approved(gate, "note", {"text": "never"}).status, provider.access) == ("failed", {})
    assert provider.notes == ["one", "two", "three", "four"]


def test_a_client_that_was_registered_by_hand_signs_in_and_refreshes(monkeypatch):
    monkeypatch.setenv("NOTES_SECRET", "the-clients-secret")
    free = Listener(port=0)
    port = free.socket.getsockname()[1]
    free.socket.close()
    with protected(registers=False) as (provider, url):
        provider.clients["ours"] = OAuthClientInformationFull(
            client_id="ours",
            client_secret="the-clients-secret",
            token_endpoint_auth_method="client_secret_post",
            redirect_uris=[f"http://localhost:{port}/callback"],
        )
        set_trust(".", True)
        settings = Path("holdgate.toml")
        settings.write_text(f'[mcp.notes]\nurl = "{url}"\n')
        assert 'put oauth = {client_id = "ID"' in holdgate("login", "notes").stderr

        oauth = f'oauth = {{client_id = "ours", client_secret_env = "NOTES_SECRET", callback_port = {port}}}'
        settings.write_text(settings.read_text() + oauth)
        done = holdgate("login", "notes")
        assert done.returncode == 0, done.stderr
        provider.access.clear()
        with load_gate() as gate:
            assert approved(gate, "note", {"text": "one"}).status == "applied"
    assert provider.notes == ["one"]


@pytest.mark.parametrize(("name", "words"), [("gti", "did you mean 'git'"), ("git", "started by a command")])
def test_a_wrong_name_gets_one_clear_message(name, words):
    set_trust(".", True)
    Path("holdgate.toml").write_text('[mcp.git]\ncommand = "never-started"')
    done = holdgate("login", name)
    assert (done.returncode, words in done.stderr) == (2, True)
