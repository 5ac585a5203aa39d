"""The program at the other end of a turn. Its person is asked for approvals in their own chat."""

from itertools import accumulate

from agent_core.context import Ask, Chat, Context
from agent_core.errors import Problem
from agent_core.turn.events import Event, Rewind, Text
from agent_core.util.masking import without_last_word
from channels.base import Address, ChannelError
from gateway.identity.people import is_local
from gateway.runtime import Gateway
from gateway.worker.approvals import Approvals
from gateway.worker.approvers import Target

MAX_IN_FLIGHT = 50  # pieces of a stream


class ProgramChat(Chat):
    def __init__(self, gateway: Gateway) -> None:
        super().__init__(gateway.store)
        self._gateway, self._text, self._changed = gateway, list[str](), False
        self.given = ""  # the start of the answer, which the client got before its tools ran
        self._streamed: list[str] = []
        self._reached = ""  # how far that has come in the answer; less, after a broken stream

    def emit(self, event: Event) -> None:
        if isinstance(event, Text):
            self._text.append(event.text)
        elif isinstance(event, Rewind):
            self._text = [event.text]
        else:
            return
        self._changed = True

    def new_part(self, answer: str) -> str:
        return answer.removeprefix(self.given).lstrip("\n").rstrip()

    def delta(self, whole: str | None = None) -> str:
        """What to stream next: of the `whole` answer, or else of what is written so far."""
        if whole is None:
            if not self._changed:
                return ""
            self._changed, self._text = False, ["".join(self._text)]
            # The last word could yet grow into a secret.
            written = self.new_part(without_last_word(self._text[0]))
            whole = self._gateway.agent.mask.everything(written)
        if delta := self._beyond(whole):
            self._streamed.append(delta)
            self._reached = whole
        return delta

    def _beyond(self, text: str) -> str:
        """Nothing that was sent can be taken back, so a paragraph that changed is sent anew."""
        if text.startswith(self._reached):
            return text[len(self._reached) :]
        if self._reached.startswith(text):
            return ""
        same = next(n for n, (a, b) in enumerate(zip(text, self._reached, strict=False)) if a != b)
        return "\n\n" + text[max(0, text.rfind("\n\n", 0, same)) :].lstrip("\n")

    def as_held(self, whole: str) -> str:
        """The answer as the client will have it in the end."""
        return "".join(self._streamed) + self._beyond(whole)

    def as_broken_off(self) -> list[str]:
        """What the client may have if the stream ends here, as the last pieces may be lost."""
        early, late = self._streamed[:-MAX_IN_FLIGHT], self._streamed[-MAX_IN_FLIGHT:]
        return [*accumulate(late, initial="".join(early))]

    async def approve(self, ctx: Context, action: str, why: Ask) -> bool:
        gateway = self._gateway
        # A terminal is another process, and may be closed.
        channel = "web" if is_local(ctx.actor.account) else ctx.room.channel
        approvals = Approvals(
            gateway.people, gateway.contexts, gateway.outlets, gateway.settings.approval_seconds
        )
        try:
            if outlet := gateway.outlets.get(channel):
                return await approvals.ask(ctx, Target(outlet, Address(ctx.room.chat)), action, why)
        except ChannelError:
            pass
        raise Problem("This needs approval, and the person's chat cannot be reached.")
