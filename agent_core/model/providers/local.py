"""A server of the owner's that speaks the Messages API, such as Ollama or llama.cpp."""

import aiohttp
from pydantic_core import to_json

from agent_core.history.records import text_block
from agent_core.model.faults import TOO_LONG, ModelFailed, TooLong
from agent_core.model.fitting import fit
from agent_core.model.providers.anthropic import Anthropic, plain_body
from agent_core.model.reply import Reply
from agent_core.model.request import Request
from agent_core.model.think_tags import ThinkTags
from agent_core.settings import AgentSettings
from agent_core.store.ops import encode
from agent_core.turn.events import Listener
from agent_core.util.language import joined, tr
from agent_core.util.text import tokens

STALL_SECONDS = 600  # a small machine can take minutes to read a long prompt


class Local(Anthropic):
    on_premises = True

    def __init__(self, settings: AgentSettings) -> None:
        key, direct = settings.local_api_key or "none", aiohttp.TCPConnector  # never by a proxy
        super().__init__(settings.local_url, key, STALL_SECONDS, direct)
        self._name, self._context = settings.local_model, settings.local_context
        #: Whether its thought begins without a tag. Unknown until it has finished a reply.
        self._unopened: bool | None = None

    def encode(self, request: Request, max_tokens: int) -> bytes:
        limit = min(max_tokens, self._context // 4)
        room = self._context - limit - tokens(request.system + encode(request.tools))
        if not (messages := fit(request.messages, request.own, room)):
            fix = tr("The owner can raise MINICLAW_LOCAL_CONTEXT.")
            raise TooLong(joined(" ", [TOO_LONG, fix]))
        request.cut = messages is not request.messages
        return to_json(plain_body(request, limit) | {"model": self._name, "messages": messages})

    async def stream(self, body: bytes, reply: Reply, emit: Listener) -> None:
        tags = ThinkTags(emit, wary=self._unopened is not False)
        await super().stream(body, reply, tags)
        cut_off = reply.stop_reason not in ("end_turn", "tool_use")
        if cut_off and self._unopened and not tags.tagged:  # it was still thinking
            tags.answer, tags.tagged = "", True
        else:
            tags.finish()
        if tags.tagged or not cut_off:
            self._unopened = self._unopened or tags.unopened
        if tags.tagged:
            others = [block for block in reply.content if block["type"] != "text"]
            reply.content = [text_block(tags.answer), *others] if tags.answer else others


def connect(settings: AgentSettings) -> Local:
    if not settings.local_model:
        raise ModelFailed(
            tr(
                "That is for the local model, and none is set up, so it was sent nowhere. "
                "The owner can set MINICLAW_LOCAL_MODEL and MINICLAW_LOCAL_URL."
            )
        )
    return Local(settings)
