"""What Telegram reports about a group itself: a new id, the bot's arrival, and who leaves."""

from channels.base import Address
from channels.transport.payloads import Json


def move_in(update: Json) -> tuple[str, str] | None:
    """The old and new id of a group that became a supergroup. Each of the two chats says so."""
    message = update.get("message") or {}
    if "migrate_to_chat_id" in message:
        return str(message["chat"]["id"]), str(message["migrate_to_chat_id"])
    if "migrate_from_chat_id" in message:
        return str(message["migrate_from_chat_id"]), str(message["chat"]["id"])
    return None


def arrival_in(update: Json, bot_id: int) -> tuple[str, Address, str] | None:
    """The event, the group and the language of whoever added the bot, or made a group with it."""
    message = update.get("message") or {}
    added = any(user["id"] == bot_id for user in message.get("new_chat_members", ()))
    if not (added or "group_chat_created" in message or "supergroup_chat_created" in message):
        return None
    chat, language = str(message["chat"]["id"]), message.get("from", {}).get("language_code", "")
    return f"{bot_id}:{chat}:{message['message_id']}", Address(chat, group=True), language


def departure_in(update: Json, bot_id: int) -> tuple[Address, str] | None:
    """The group and the person who left it or was removed.

    A large group may post no notice of that, but it tells an admin with a `chat_member` update.
    """
    if event := update.get("chat_member"):
        member = event["new_chat_member"]
        user = None if is_inside(member) else member["user"]
    else:
        event = update.get("message") or {}
        user = event.get("left_chat_member")
    if not user or user["id"] == bot_id or event["chat"]["type"] == "channel":
        return None
    return Address(str(event["chat"]["id"]), group=True), str(user["id"])


def is_inside(member: Json) -> bool:
    """Someone `restricted` may be in the group or not, which `is_member` tells."""
    return member["status"] in ("creator", "administrator", "member") or bool(
        member.get("is_member")
    )
