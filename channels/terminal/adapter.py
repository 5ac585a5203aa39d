"""What the interactive and the piped chat share."""

import asyncio
import secrets
from abc import abstractmethod
from pathlib import Path
from typing import Protocol

from channels.base import Address, Attachment, Channel, Inbox, IncomingMessage, Part
from channels.markup import Verbatim
from channels.terminal import files

SENDER, CHAT = "owner", Address("terminal")
ONE_PART = Verbatim(10**7)
MAX_BYTES = 100 * 2**20
QUIT = ("/quit", "/exit", "/q")
#: What is typed for each of an approval's buttons, which come in this order.
CHOICES = {"y": 0, "yes": 0, "a": 1, "always": 1, "n": -1, "no": -1}


class Host(Protocol):
    """What a terminal needs from the gateway, besides an inbox."""

    home: Path
    longest: int  # characters in a message

    def clean(self, text: str) -> str:
        """Without the characters that would steer a terminal."""

    def may_keep(self, text: str) -> bool:
        """Whether a typed line may go into the history file."""

    async def answered(self, *, everything: bool = False) -> None:
        """Return once no message waits for its answer; with `everything`, no other work either."""


class Terminal(Channel):
    def __init__(self, host: Host) -> None:
        self.name, self.host = CHAT.chat, host
        self.inbox: asyncio.Future[Inbox] = asyncio.get_running_loop().create_future()
        #: The open approvals. Only the oldest is shown, so that "yes" can mean nothing else.
        self.questions: dict[str, Part] = {}

    @abstractmethod
    async def converse(self) -> None:
        """Read messages until the person, or the input, is done."""

    @abstractmethod
    async def show(self, part: Part) -> None: ...

    @abstractmethod
    def tell(self, note: str) -> None:
        """Print a note from the program itself, as opposed to an answer."""

    async def listen(self, inbox: Inbox) -> None:
        if not self.inbox.done():
            self.inbox.set_result(inbox)
        inbox.connected()
        await asyncio.Future()

    async def send(self, to: Address, part: Part, *, replace: str | None = None) -> str:
        if replace:  # only an approval is ever rewritten: to close it, with its outcome at the end
            self.tell(part.text.rpartition("\n")[2])
            was_shown = replace == next(iter(self.questions), None)
            self.questions.pop(replace, None)
            if was_shown:
                await self._ask_next()
            return replace
        if part.buttons:
            self.questions[part.key] = part
        if not part.buttons or len(self.questions) == 1:
            await self.show(part)
        return part.key

    async def _ask_next(self) -> None:
        if self.questions:
            await self.show(next(iter(self.questions.values())))

    async def send_file(self, to: Address, name: str, data: bytes) -> None:
        path = await asyncio.to_thread(files.save, self.host.home / "downloads", name, data)
        self.tell(f"Saved {path}")

    async def download(self, attachment: Attachment, limit: int) -> bytes:
        return await asyncio.to_thread(files.read, attachment, limit)

    async def say(self, text: str, *, pressed: bool = False) -> None:
        attached: list[Attachment] = []
        if text.lower().split(maxsplit=1)[:1] == ["/attach"]:
            attached, text = files.attachments(text[len("/attach") :].strip())
            if not attached:
                return self.tell(
                    "There is no such file. Send /attach PATH [text], with quotes around a path "
                    "that has spaces."
                )
        message = IncomingMessage(
            secrets.token_hex(8), SENDER, CHAT, text, attachments=attached, pressed=pressed
        )
        await (await asyncio.shield(self.inbox)).accept(message)
        return None

    def is_choice(self, typed: str) -> bool:
        return bool(self.questions) and typed.strip().lower() in CHOICES

    async def choose(self, typed: str) -> None:
        """Answer the oldest approval."""
        if self.questions:
            buttons = self.questions.pop(next(iter(self.questions))).buttons
            await self.say(buttons[CHOICES[typed.strip().lower()]].value, pressed=True)
            await self._ask_next()
