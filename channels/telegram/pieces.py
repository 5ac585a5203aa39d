"""Finds the messages that a person sent as one: an album, a long paste, or a forward and a comment.

Only an album is marked as such. The others are known by their length or kind, and by their time.
"""

from dataclasses import dataclass, replace

from channels.base import IncomingMessage
from channels.telegram.content import COMMAND
from channels.transport.containers import Recent
from channels.transport.payloads import Json

GAP_SECONDS = 2  # the most between two pieces, by Telegram's clock of whole seconds
#: In UTF-16 units. Telegram Desktop cuts a paste at the best break past half of the 4,096 allowed.
SHORTEST_CUT = 2000


def more_may_follow(message: Json) -> bool:
    if "media_group_id" in message or "forward_origin" in message:
        return True
    return len(message.get("text", "").encode("utf-16-le", "surrogatepass")) >= 2 * SHORTEST_CUT


@dataclass(slots=True)
class _Whole:
    """One or more pieces."""

    last: IncomingMessage
    album: str | None
    addressed: bool = False  # any of them is

    def goes_on_with(self, message: IncomingMessage, album: str | None) -> bool:
        last = self.last
        if message.id == last.id or (album and album == self.album):  # a webhook's retry too
            return True
        if message.sent_at - last.sent_at > GAP_SECONDS or message.address != last.address:
            return False
        if message.context:  # a forward, after its comment or another forward
            return True
        if last.context:  # a comment after its forward
            return message.addressed
        return last.album and not (self.album or album)  # the rest of a paste


class Pieces:
    def __init__(self) -> None:
        self._newest: Recent[tuple[str, str], _Whole] = Recent()  # by chat and sender

    def join(self, batch: list[tuple[IncomingMessage, str | None]]) -> list[IncomingMessage]:
        """Takes each message with its album's id. All pieces are addressed if one of them is."""
        wholes = [self._whole_of(message, album) for message, album in batch]
        joined = []
        for (message, _), whole in zip(batch, wholes, strict=True):
            if whole and whole.addressed:
                more = message.album or message is not whole.last
                message = replace(message, addressed=True, album=more)
            joined.append(message)
        return joined

    def _whole_of(self, message: IncomingMessage, album: str | None) -> _Whole | None:
        if message.edited or message.pressed or message.author != "person":
            return None
        key = message.address.chat, message.sender
        whole = self._newest.pop(key, None)
        if COMMAND.match(message.text) and not album:
            return None
        if not (whole and whole.goes_on_with(message, album)):
            whole = _Whole(message, album)
        whole.last, whole.album = message, album
        whole.addressed |= message.addressed
        self._newest[key] = whole
        return whole
