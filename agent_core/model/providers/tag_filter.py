"""For servers that may leave a model's `<think>` text in its answer."""

from agent_core.history.records import THINKING, text_block
from agent_core.model.faults import Fault
from agent_core.model.providers import Provider
from agent_core.model.reply import Reply
from agent_core.model.request import Request
from agent_core.model.think_tags import ThinkTags
from agent_core.turn.events import Listener


class ThinkTagFilter(Provider):
    """Another provider, with such text taken out of its replies."""

    def __init__(self, inner: Provider, *, unopened: bool | None) -> None:
        self._inner = inner
        #: Whether its thought begins without a tag. None until it has finished a reply.
        self._unopened = unopened

    def encode(self, request: Request, max_tokens: int) -> bytes:
        return self._inner.encode(request, max_tokens)

    async def stream(self, body: bytes, reply: Reply, emit: Listener) -> None:
        tags = ThinkTags(emit, wary=self._unopened is not False)
        await self._inner.stream(body, reply, tags)
        cut_off = reply.stop_reason not in ("end_turn", "tool_use")
        if cut_off and self._unopened and not tags.tagged:  # it was still thinking
            tags.answer, tags.tagged = "", True
        else:
            tags.finish()
        if tags.tagged or not cut_off:
            self._unopened = self._unopened or tags.unopened
        if tags.tagged:
            others = [block for block in reply.content if block["type"] not in ("text", *THINKING)]
            reply.content = [text_block(tags.answer), *others] if tags.answer else others

    def adapt(self, request: Request, fault: Fault) -> bool:
        return self._inner.adapt(request, fault)

    async def models(self) -> set[str]:
        return await self._inner.models()

    async def aclose(self) -> None:
        await self._inner.aclose()
