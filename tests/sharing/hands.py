import pytest

from agent_core.turn.origin import Origin
from tests.tools.conftest import Hands


class Members(Hands):
    """Its people and groups are those of the Telegram simulator, so a test can also chat."""

    async def turn(self, user=2, group=0, local=False):
        sender = str(5_000_000_000 + user)
        chat = str(-1001_000_000_000 - group) if group else sender
        ctx, _ = await self.gateway.contexts.of(
            Origin.of("telegram", sender, chat, group=bool(group))
        )
        ctx.turn.private, ctx.chat = local, self.chat
        return ctx


@pytest.fixture
def hands(app):
    async def start(**settings):
        return Members(await app(**settings))

    return start
