"""Signs in to MCP servers with the SDK's OAuth client.

The SDK discovers the authorization server, registers the client, and refreshes tokens. This module
says where tokens are kept, and whether a browser may be opened.
"""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import httpx2
from mcp.client import oauth
from platformdirs import user_data_path

from foreplan._util.concurrency import run_in_thread
from foreplan._util.http import bypasses_proxy
from foreplan.tools.mcp.entries import OAuthConfig
from foreplan.tools.mcp.exchange import CURRENT_EXCHANGE
from foreplan.tools.mcp.variables import has_terminal

SIGN_IN_SECONDS = 300

_USER = "local"


class _TokenStore(oauth.FileOAuthStore):
    """A file that only the user can read, and that is not created until there is a sign-in."""

    def __init__(self) -> None:
        named = os.environ.get("FOREPLAN_OAUTH_DIR")
        self._folder = Path(named or user_data_path("foreplan") / "oauth").expanduser().absolute()
        super().__init__(self._folder, encryption_key=None)

    async def get(self, key: oauth.StoreKey) -> str | None:
        return await super().get(key) if os.path.isdir(self._folder) else None  # noqa: ASYNC240, PTH112


class SignIn:
    """The OAuth client of one server.

    Args:
        url: The server's address.
        config: Its OAuth settings.
        open_url: Shows a person the sign-in page. Without it, the system's browser is used if
            there is a terminal or `BROWSER` is set.

    Attributes:
        auth: Adds the stored token to a request, and gets a new one if the server asks for it.
    """

    def __init__(self, url: str, config: OAuthConfig, open_url: Callable[[str], object] | None):
        self._url, self._config, self._open_url = url, config, open_url
        self._issuer = config.issuer
        self._app = partial(
            oauth.OAuthApp,
            "Foreplan",
            http_client_factory=partial(httpx2.AsyncClient, trust_env=not bypasses_proxy(url)),
        )
        app = self._app(
            store=_TokenStore(),
            authorization_handler=self._authorize,
            server_settings=self._settings,
        )
        self.auth = app.auth(url, user_id=_USER)

    async def _settings(self, context: oauth.AuthContext) -> oauth.ServerSettings:
        config = self._config
        try:
            settings = oauth.ServerSettings(
                issuer=config.issuer or None,
                scopes=config.scopes,
                redirect_uri=config.redirect_uri or None,
                allow_fixed_redirect_uri=bool(config.redirect_uri),
            )
        except ValueError as error:
            raise oauth.OAuthError(f'its "oauth" settings are invalid: {error}') from None
        if not config.client_id:
            return settings
        if not self._issuer:  # hosts' files name a client, but not whom it is registered with
            anonymous = self._app(store=oauth.InMemoryOAuthStore()).auth(self._url, user_id=_USER)
            self._issuer = (await anonymous.discover()).authorization_server.issuer
        client = oauth.RegisteredClient(
            issuer=self._issuer,
            client_id=config.client_id,
            client_secret=config.client_secret or None,
        )
        return replace(settings, client=client)

    async def _authorize(self, auth: oauth.UserAuth, challenge: oauth.Challenge | None) -> None:
        if challenge and challenge.insufficient_scope and self._config.scopes:
            needed = " ".join(challenge.scopes)
            raise oauth.OAuthError(f'it needs the scopes "{needed}". Add them to its "oauth"')
        if not (self._open_url or has_terminal() or os.environ.get("BROWSER")):
            raise oauth.OAuthError(
                "it asks for a login. Check its url and headers. To sign in with OAuth, start it "
                "once from a terminal, or give McpServers an open_url"
            )
        if exchange := CURRENT_EXCHANGE.get():
            exchange.extend(SIGN_IN_SECONDS)
        try:
            await oauth.authorize_in_browser(
                auth,
                challenge,
                open_url=self._open if self._open_url else None,
                timeout=SIGN_IN_SECONDS,
            )
        except oauth.PreRegistrationRequiredError as error:
            raise oauth.OAuthError(
                f"{error.issuer} registers no clients by itself. Register one, and give its "
                '"clientId" and "callbackPort" under "oauth"'
            ) from None

    async def _open(self, url: str) -> None:
        if self._open_url:  # it may block until the page has been answered, by this event loop
            await run_in_thread(partial(self._open_url, url), name="mcp sign-in")
