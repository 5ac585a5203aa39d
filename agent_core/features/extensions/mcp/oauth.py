"""One person's OAuth sign-in to one server. The SDK is heavy, so this is imported on demand."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

import httpx2
from mcp.client.oauth import (
    AuthContext,
    Challenge,
    Discovery,
    OAuthApp,
    OAuthError,
    OAuthSteps,
    PreRegistrationRequiredError,
    RegisteredClient,
    ServerSettings,
    StepContext,
    issuer_hash,
)
from yarl import URL

from agent_core.errors import Problem
from agent_core.features.extensions.mcp.config import Entry
from agent_core.features.extensions.mcp.vault import Vault
from agent_core.util.language import N_, tr
from agent_core.util.sign_in_address import REDIRECT
from agent_core.util.text import encodable, escaped, one_line
from agent_core.util.transport import Connector, Transport

#: A vault is one person's, so the SDK need not know whose, and it can follow them on /link.
USER = "person"
CHALLENGE_SECONDS = 86400
MUST_REGISTER = N_(
    "An owner has to register MiniClaw at {issuer}, with the redirect address {redirect}. Then "
    "`oauth` in mcp.json takes its `clientId`, any `clientSecret`, and that first address as the "
    "`issuer`."
)
NO_OAUTH = N_(
    "That server offers no sign-in over HTTPS. An owner has to correct its `url` in mcp.json, or "
    "put a token in its `headers`."
)
FAILED = N_("The sign-in failed: {cause}. Send /signin to try again.")
USED = N_("That address has been used already. /signin shows where you are signed in.")


class NotStartedHere(Problem):
    """This person began no sign-in that ends at that address."""


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except PreRegistrationRequiredError as error:
        raise _must_register(error.issuer) from None
    except OAuthError as error:
        if error.reason == "unknown_state":
            raise NotStartedHere from None
        if error.reason in ("invalid_url", "insecure_server_url", "metadata_not_found"):
            raise Problem(tr(NO_OAUTH)) from None
        cause = escaped(one_line(encodable(str(error)), 300).rstrip("."))
        raise Problem(tr(FAILED, cause=cause)) from None


def _must_register(issuer: str) -> Problem:
    redirect = REDIRECT.format(issuer_hash=issuer_hash(issuer))
    return Problem(tr(MUST_REGISTER, issuer=escaped(issuer[:200]), redirect=f"`{redirect}`"))


class _Steps(OAuthSteps):
    async def discover(self, ctx: StepContext) -> Discovery:
        """Older servers publish their metadata themselves, often with a slightly wrong `issuer`.
        The server's own origin then counts as the issuer, so it cannot pose as another."""
        try:
            return await super().discover(ctx)
        except OAuthError as error:
            if error.reason != "issuer_mismatch":
                raise
            lenient = replace(ctx.settings, skip_issuer_metadata_validation=True)
            found = await super().discover(replace(ctx, settings=lenient))
            if found.authorization_server.issuer.rstrip("/") != str(URL(ctx.server_url).origin()):
                raise
            return found


def _app(vault: Vault, entries: dict[str, Entry], connector: Connector) -> OAuthApp:
    async def settings(context: AuthContext) -> ServerSettings:
        given = entries.get(context.account or "", Entry()).oauth
        client = None
        if given.client_id and given.issuer:
            client = RegisteredClient(
                issuer=given.issuer,
                client_id=given.client_id,
                client_secret=given.client_secret or None,
            )
        return ServerSettings(client=client, scopes=given.scopes or None)

    return OAuthApp(
        "MiniClaw",
        store=vault,
        redirect_uri=REDIRECT,
        server_settings=settings,
        steps=_Steps(),
        http_client_factory=lambda: httpx2.AsyncClient(
            transport=Transport(connector), trust_env=False
        ),
    )


async def finish(
    vault: Vault, entries: dict[str, Entry], connector: Connector, address: str
) -> tuple[str, str]:
    """Trade the code in a pasted address for tokens. Returns the server's name and its url."""
    with _explained():
        app = _app(vault, entries, connector)
        done = await app.finish_authorization(address, user_id=USER, session_id=USER)
    if done.repeated:
        raise Problem(tr(USED))
    return done.account or "", done.server_url


class Login:
    def __init__(self, vault: Vault, name: str, entry: Entry, connector: Connector) -> None:
        self._vault, self._entry, self._key = vault, entry, f"challenge/{name}"
        app = _app(vault, {name: entry}, connector)
        with _explained():
            #: Adds the person's token to each request, and refreshes it.
            self.auth = app.auth(entry.url, user_id=USER, account=name)

    async def start(self, challenge: Challenge | None) -> str:
        """The link to open. `challenge` is how the server last turned a stranger away."""
        if wider := await self._vault.get(self._key):
            challenge = Challenge.model_validate_json(wider)
        if challenge and challenge.server_url != self._entry.url:
            challenge = None
        with _explained():
            if self._entry.oauth.client_id and not self._entry.oauth.issuer:
                # The server names its issuer, but the operator says who may have the secret.
                raise _must_register((await self.auth.discover()).authorization_server.issuer)
            return (await self.auth.start_authorization(challenge, session_id=USER)).url

    async def needs_more(self, challenge: Challenge | None) -> None:
        """Note the scopes that the server missed, for the next sign-in to ask for."""
        old, new = (
            await self._vault.get(self._key),
            challenge.model_dump_json() if challenge else None,
        )
        await self._vault.compare_and_set(self._key, old, new, CHALLENGE_SECONDS)

    async def end(self) -> bool:
        """Forget the tokens. Returns whether the service has revoked them too."""
        await self.needs_more(None)
        with suppress(OAuthError):
            return await self.auth.delete_tokens()
        return False
