"""What the bot and a member may do in a server, by the names that Discord's settings show."""

from channels.discord.settings import PORTAL
from channels.language import tr
from channels.transport.payloads import Json

VIEW, SEND, ATTACH = "View Channel", "Send Messages", "Attach Files"
SEND_IN_THREADS, HISTORY = "Send Messages in Threads", "Read Message History"
BITS = {
    VIEW: 1 << 10,
    SEND: 1 << 11,
    ATTACH: 1 << 15,
    HISTORY: 1 << 16,
    SEND_IN_THREADS: 1 << 38,
}
ADMINISTRATOR, CONNECT = 1 << 3, 1 << 20
PRIVATE_THREAD = 12
THREAD_TYPES = (10, 11, PRIVATE_THREAD)  # the first two are announcement and public threads
VOICE_TYPES = (2, 13)  # their text is for those who may connect
MESSAGE_CONTENT = 1 << 18 | 1 << 19  # an application's flags: after review, and without one


def content_intent_fix(app: Json) -> str:
    """How to turn on the message content intent, or nothing if it is on."""
    if app.get("flags", 0) & MESSAGE_CONTENT:
        return ""
    return tr(
        "Turn on Message Content Intent at {url} and restart MiniClaw.",
        url=f"{PORTAL}/{app['id']}/bot",
    )


def to_send(channel_type: int) -> str:
    return SEND_IN_THREADS if channel_type in THREAD_TYPES else SEND


def lacking(granted: int, channel_type: int) -> list[str]:
    """What keeps the bot from posting in a server's channel."""
    needed = [] if granted & ADMINISTRATOR else [VIEW, to_send(channel_type)]
    return [name for name in needed if not granted & BITS[name]]


def advice(names: list[str], channel: str) -> str:
    if len(names) == 1:
        return tr(
            "I need the {name} permission in {channel} on Discord. "
            "Ask an admin of that server to grant it.",
            name=names[0],
            channel=f"<#{channel}>",
        )
    return tr(
        "I need these permissions in {channel} on Discord: {names}. "
        "Ask an admin of that server to grant them.",
        names=", ".join(names),
        channel=f"<#{channel}>",
    )


def may_read(guild: Json, channel: Json, user: str, roles: list[str]) -> bool:
    """Whether a member can read a channel's history. The role @everyone has the server's id."""
    granted = 0
    for role in guild["roles"]:
        if role["id"] == guild["id"] or role["id"] in roles:
            granted |= int(role["permissions"])
    if user == guild["owner_id"] or granted & ADMINISTRATOR:
        return True
    for ids in ([guild["id"]], roles, [user]):  # each overrules the one before
        allow = deny = 0
        for overwrite in channel.get("permission_overwrites", ()):
            if overwrite["id"] in ids:
                allow, deny = allow | int(overwrite["allow"]), deny | int(overwrite["deny"])
        granted = granted & ~deny | allow
    needed = BITS[VIEW] | BITS[HISTORY] | (CONNECT if channel["type"] in VOICE_TYPES else 0)
    return granted & needed == needed
