"""OAuth for MCP servers, through the SDK's client. Only `holdgate login` opens a browser; all else uses its tokens."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from mcp.client import oauth

from holdgate.backends._urls_and_secrets import checked_variables, secret_in
from holdgate.config._keys import OAUTH
from holdgate.config._locations import state_folder
from holdgate.config._shape import Document
from holdgate.core._errors import ContractError

_USER = "local"


class OAuthSignIn:
    """One server's sign-in. Its tokens are stored by URL, in a file that only their owner can read."""

    def __init__(self, url: str, name: str | None, options: Mapping[str, Any] | None) -> None:
        self._options = dict(options or {})
        Document("oauth", "").check(self._options, OAUTH)
        if variable := self._options.get("client_secret_env"):
            checked_variables("oauth", {"client_secret_env": variable})
        self.name = name
        self._url = url
        self._folder = os.path.join(state_folder(), "oauth")
        self._issuer: str | None = None

    def has_store(self) -> bool:
        return os.path.isdir(self._folder)

    def auth(self) -> oauth.UserAuth:
        """Adds the stored token to requests, and refreshes it. Processes that share the store refresh it once."""
        return self._auth(self._settings)

    async def log_in(self) -> None:
        """Have the user sign in, in their browser. Raises `ContractError`."""
        try:
            if "client_id" in self._options:
                self._issuer = (await self._auth(None).discover()).authorization_server.issuer
            await oauth.authorize_in_browser(self.auth())
        except oauth.PreRegistrationRequiredError as error:
            raise ContractError(
                f"{error.issuer} does not register clients by itself; register one there, and put "
                f'oauth = {{client_id = "ID", callback_port = PORT}} in [mcp.{self.name or "NAME"}]'
            ) from None
        except oauth.OAuthError as error:
            raise ContractError(f"the sign-in failed: {error}; check that the server uses OAuth") from None

    async def log_out(self) -> bool:
        """Revoke the tokens and forget them. Returns whether there were any."""
        if not self.has_store() or await self._auth(None).get_tokens() is None:
            return False
        await self.auth().delete_tokens()
        return True

    def _auth(self, settings: Any) -> oauth.UserAuth:
        store = oauth.FileOAuthStore(self._folder, encryption_key=None)
        return oauth.OAuthApp("holdgate", store=store, server_settings=settings).auth(self._url, user_id=_USER)

    async def _settings(self, context: object) -> oauth.ServerSettings:
        options = self._options
        settings = oauth.ServerSettings(scopes=options.get("scopes"))
        if port := options.get("callback_port"):
            settings = replace(
                settings, redirect_uri=f"http://localhost:{port}/callback", allow_fixed_redirect_uri=True
            )
        if "client_id" in options and self._issuer is None:
            # The client's secret goes only to the issuer at which the user signed in.
            tokens = await self._auth(None).get_tokens()
            self._issuer = tokens.client.issuer if tokens and tokens.client else None
        if "client_id" not in options or self._issuer is None:
            return settings
        secret = secret_in(options.get("client_secret_env")) or None
        client = oauth.RegisteredClient(issuer=self._issuer, client_id=options["client_id"], client_secret=secret)
        return replace(settings, client=client)
