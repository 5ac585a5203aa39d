"""The program at the other end of a turn. Its person is asked for approvals in their own chat."""

from agent_core.context import Ask, Chat, Context
from agent_core.errors import Problem
from agent_core.turn.events import Event, Rewind, Text
from agent_core.util.language import joined, tr
from agent_core.util.masking import without_last_word
from channels.base import Address, ChannelError
from gateway.api import history
from gateway.api.request import Completion
from gateway.identity.people import is_local
from gateway.runtime import Gateway
from gateway.worker.approvals import Approvals
from gateway.worker.approvers import Target


class ProgramChat(Chat):
    def __init__(self, gateway: Gateway, asked: Completion) -> None:
        super().__init__(gateway.store)
        self._gateway, self._text, self._changed = gateway, list[str](), False
        self._asked, self._mark = asked, history.mark_of("")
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
            if not self._changed or self._asked.wants_json:  # JSON is known only at the end
                return ""
            self._changed, self._text = False, ["".join(self._text)]
            # The last word could yet grow into a secret.
            written = self.new_part(without_last_word(self._text[0]))
            whole, ended = self._asked.bounded(self._gateway.agent.mask.everything(written))
            if not ended:  # and the last characters into a stop sequence
                whole = whole[: max(0, len(whole) - max(map(len, self._asked.stop), default=0))]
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

    async def mark_if_private(self, ctx: Context) -> None:
        """Before a piece is sent, since the client may keep it whatever happens next."""
        if ctx.turn.private and history.mark_of(held := "".join(self._streamed)) != self._mark:
            self._mark = history.mark_of(held)
            await ctx.commit(*history.marking(ctx, held))

    async def approve(self, ctx: Context, action: str, why: Ask) -> bool:
        gateway = self._gateway
        # A terminal is another process, and may be closed.
        channel = "web" if is_local(ctx.actor.account) else ctx.room.channel
        approvals = Approvals(
            gateway.people, gateway.contexts, gateway.outlets, gateway.settings.approval_seconds
        )
        why = why._replace(reason=joined(" ", [tr("A program with an API key asks."), why.reason]))
        try:
            if outlet := gateway.outlets.get(channel):
                here = Target(outlet, Address(ctx.room.chat))
                return await approvals.ask(ctx, here, action, why, lambda: None)
        except ChannelError:
            pass
        raise Problem("This needs approval, and the person's chat cannot be reached.")
