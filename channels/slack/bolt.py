"""Bolt routes Slack's payloads to the listener, and acknowledges each once it is stored."""

import logging
import re

from slack_bolt.async_app import AsyncAck, AsyncApp, AsyncBoltRequest
from slack_bolt.authorization import AuthorizeResult
from slack_bolt.response import BoltResponse

from channels.slack.api import Api
from channels.slack.listener import Listener
from channels.transport.payloads import Json

log = logging.getLogger(__name__)

MAX_WAITING = 20_000  # payloads; Slack offers the others again
ANY = re.compile("")


class Bolt:
    def __init__(self, api: Api, listener: Listener, team: str, bot: str) -> None:
        self._waiting = 0
        identity = AuthorizeResult(enterprise_id=None, team_id=team, bot_user_id=bot)

        async def authorize() -> AuthorizeResult:
            return identity

        quiet = logging.getLogger("slack_bolt")
        quiet.setLevel(logging.ERROR)  # below it, Bolt logs messages whole
        self._app = app = AsyncApp(
            name="slack_bolt",
            logger=quiet,
            client=api.client,
            authorize=authorize,  # Bolt's own asks Slack, and drops the event if that fails
            process_before_response=True,  # otherwise Bolt acknowledges before we store
            request_verification_enabled=False,  # `http_mode` does it, before a body is parsed
            ignoring_self_events_enabled=False,  # the notice that the bot has joined is its own
            attaching_function_token_enabled=False,
            attaching_conversation_kwargs_enabled=False,
        )

        @app.event(re.compile("^(message|app_mention)$"))
        async def on_message(event: Json) -> None:
            await listener.event(event)

        @app.event(re.compile("^member_(joined|left)_channel$"))
        async def on_membership(event: Json) -> None:
            await listener.membership(event, joined=event["type"] == "member_joined_channel")

        @app.command(ANY)
        async def on_command(command: Json, ack: AsyncAck) -> None:
            await ack(await listener.command(command))

        @app.block_action(ANY)
        async def on_press(body: Json, ack: AsyncAck) -> None:
            await listener.press(body)
            await ack()

        @app.error
        async def on_error(error: Exception) -> None:
            log.error("A Slack message could not be read", exc_info=error)

    async def dispatch(self, request: AsyncBoltRequest) -> BoltResponse:
        """Status 200 acknowledges. After any other, Slack offers an event again."""
        if self._waiting >= MAX_WAITING:
            return BoltResponse(status=503)
        self._waiting += 1
        try:
            response = await self._app.async_dispatch(request)
        finally:
            self._waiting -= 1
        return BoltResponse(status=200) if response.status == 404 else response  # 404: no handler
