"""No model at all: it repeats the message, for checking the wiring."""

from agent_core.history.records import text_block
from agent_core.model.providers import Provider
from agent_core.model.reply import Reply
from agent_core.model.request import Request
from agent_core.settings import AgentSettings
from agent_core.turn.events import Listener, Text


class Echo(Provider):
    on_premises = True

    def encode(self, request: Request, max_tokens: int) -> bytes:
        return str(request.messages[-1]["content"][-1].get("text", "(nothing)")).encode()

    async def stream(self, body: bytes, reply: Reply, emit: Listener) -> None:
        reply.content, reply.stop_reason = [text_block(body.decode())], "end_turn"
        emit(Text(body.decode()))


def connect(settings: AgentSettings, model: str) -> Echo:
    return Echo()
