"""Slack's Web API, with its refusals as ChannelErrors."""

import asyncio
import logging
import warnings
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar

import aiohttp
from slack_sdk.errors import SlackApiError, SlackRequestError
from slack_sdk.web.async_client import AsyncWebClient
from slack_sdk.web.async_slack_response import AsyncSlackResponse

from channels.base import Address, ChannelError, ChatGone, Misconfigured, PostGone, TryAgain
from channels.slack.manifest import APP_TOKEN_FIX, APPS, BOT_TOKEN_FIX
from channels.slack.settings import SlackSettings
from channels.transport.http import reaching
from channels.transport.limiter import RateLimiter
from channels.transport.payloads import Json
from channels.transport.retry import backoff, retry

T = TypeVar("T")

READS = 48  # a minute for each method; Slack allows 50
BAD_TOKEN = {"invalid_auth", "not_authed", "account_inactive", "not_allowed_token_type"}
BAD_TOKEN |= {"token_revoked", "token_expired"}
ERRORS: dict[str, type[ChannelError]] = {
    **dict.fromkeys(["channel_not_found", "not_in_channel", "is_archived"], ChatGone),
    **dict.fromkeys(["message_not_found", "cant_update_message", "edit_window_closed"], PostGone),
    **dict.fromkeys(["thread_not_found", "file_deleted"], PostGone),
    **dict.fromkeys(["internal_error", "fatal_error", "service_unavailable"], TryAgain),
    **dict.fromkeys(["request_timeout", "ratelimited", "rate_limited"], TryAgain),
}


class Api:
    def __init__(self, settings: SlackSettings) -> None:
        self.bot_token, self.app_token = settings.slack_bot_token, settings.slack_app_token
        # The channel's only session: calls, files and the socket all go through it.
        self.session = settings.session()
        logging.getLogger("slack_sdk").setLevel(logging.WARNING)  # below it, it logs messages whole
        # That method's successor is only for apps that are declared as agents.
        warnings.filterwarnings("ignore", "assistant.threads.setStatus is deprecated")
        self.client = AsyncWebClient(
            self.bot_token, settings.slack_api_url, session=self.session, retry_handlers=[]
        )
        self.client.proxy = None  # the SDK takes one from the environment, heedless of NO_PROXY
        self._limiters: defaultdict[str, RateLimiter] = defaultdict(lambda: RateLimiter(READS))

    async def get(self, method: str, **query: Any) -> AsyncSlackResponse:
        return await self.attempt(self.client.api_call(method, http_verb="GET", params=query))

    async def post(self, method: str, **body: Any) -> AsyncSlackResponse:
        return await self.attempt(self.client.api_call(method, json=body))

    async def ask(self, method: str, **query: Any) -> AsyncSlackResponse:
        """Like `get`, but it raises TryAgain before Slack would ask for a pause."""
        if not self._limiters[method].try_acquire():
            raise TryAgain("Slack allows no more reads this minute")
        return await self.get(method, **query)

    async def pages(self, method: str, key: str, **query: Any) -> AsyncIterator[list[Any]]:
        """The list `key` of each page. A page is fetched only when the caller takes it."""
        while True:
            page = await self.ask(method, **query)
            yield page[key]
            query["cursor"] = (page["response_metadata"] or {}).get("next_cursor")
            if not query["cursor"]:
                return

    def messages(self, chat: Address, **query: Any) -> AsyncIterator[list[Json]]:
        """A chat's messages from the newest, or a thread's from its first."""
        return self.pages(_reader(chat), "messages", channel=chat.chat, ts=chat.thread, **query)

    async def read(self, chat: Address, **query: Any) -> AsyncSlackResponse:
        """One page of `messages` for an answer that waits, and so outside their allowance."""
        return await self.get(_reader(chat), channel=chat.chat, ts=chat.thread, **query)

    async def within(self, seconds: float | None, call: Callable[[], Awaitable[T]]) -> T | None:
        """Retry a call for so many seconds. None if it is refused, or the time runs out."""
        with suppress(ChannelError, TimeoutError):
            async with asyncio.timeout(seconds):
                return await retry(call, backoff(0.5, 15))
        return None

    async def open_socket(self) -> aiohttp.ClientWebSocketResponse:
        url = await self.socket_url()
        with reaching("Slack's socket"):
            async with asyncio.timeout(10):
                return await self.session.ws_connect(
                    url,
                    heartbeat=10,  # a ping unanswered for half as long closes the connection
                    timeout=aiohttp.ClientWSTimeout(ws_close=1),
                )

    async def socket_url(self) -> str:
        try:
            opened = await self.attempt(self.client.apps_connections_open(app_token=self.app_token))
        except Misconfigured:
            raise Misconfigured(f"SLACK_APP_TOKEN is missing or refused. {APP_TOKEN_FIX}") from None
        return str(opened["url"])

    async def attempt(self, call: Awaitable[AsyncSlackResponse]) -> AsyncSlackResponse:
        try:
            with reaching("Slack"):
                return await call
        except SlackApiError as error:
            raise _explain(error.response) from None
        except SlackRequestError:
            raise TryAgain("Slack did not take the upload") from None


def _reader(chat: Address) -> str:
    return "conversations.replies" if chat.thread else "conversations.history"


def missing_scopes(names: str) -> Misconfigured:
    fix = f"Add them under OAuth & Permissions at {APPS} and reinstall the app."
    return Misconfigured(f"SLACK_BOT_TOKEN lacks the scopes {names}. {fix}")


def _explain(response: object) -> ChannelError:
    if not isinstance(response, AsyncSlackResponse):
        return TryAgain("Slack's answer could not be read")
    if response.status_code == 429:
        return TryAgain("Slack asks for a pause", float(response.headers.get("Retry-After", 5)))
    if response.status_code >= 500:
        return TryAgain(f"Slack answered {response.status_code}")
    body = response.data if isinstance(response.data, dict) else {}
    error = body.get("error") or str(response.status_code)
    if error in BAD_TOKEN:
        return Misconfigured(f"SLACK_BOT_TOKEN is missing or refused. {BOT_TOKEN_FIX}")
    if error == "missing_scope":
        return missing_scopes(str(body.get("needed")))
    return ERRORS.get(error, ChannelError)(f"Slack answered {error}")
