"""Slash commands: the menu, and what a person sees at once after using one."""

import re

from channels.base import Inbox, IncomingMessage
from channels.discord import permissions
from channels.discord.api import QUIET
from channels.language import N_
from channels.transport.payloads import Json

ASK = "ask"  # its text is an ordinary message
MAX_QUESTION = 1990  # so that it fits one post as a quotation
MESSAGE, NO_MESSAGE = 4, 6  # the types of an interaction's response
EPHEMERAL = 1 << 6
#: Discord's names for a language, where its code is not one.
LOCALES = {"es": ("es-ES", "es-419"), "zh": ("zh-CN", "zh-TW")}


def menu(inbox: Inbox) -> list[Json]:
    def described(words: str) -> Json:
        others = {
            locale: line[:100]
            for code, line in inbox.translations(words).items()
            for locale in LOCALES.get(code, [code])
        }
        return {"description": words[:100], "description_localizations": others}

    text = {"type": 3, "name": "text"} | described(N_("What follows the command"))
    question = text | described(N_("Your message")) | {"required": True, "max_length": MAX_QUESTION}
    entries: dict[str, Json] = {ASK: described(N_("Ask me anything")) | {"options": [question]}}
    for name, about in inbox.commands.items():
        if re.fullmatch(r"[-_a-z0-9]{1,32}", name):
            entries[name] = described(about or name) | {"options": [text]}
    # A bot cannot offer a command to chosen people. This leaves it to a server's admins, and DMs.
    for name in entries.keys() & inbox.owner_commands:
        entries[name]["default_member_permissions"] = "0"
    where = {"contexts": [0, 1], "integration_types": [0]}  # only where the bot can post
    return [{"name": name} | entry | where for name, entry in entries.items()][:100]


def is_question(event: Json, inbox: Inbox) -> bool:
    """Whether it is our /ask. A plug-in's command of that name takes its place."""
    return event["data"].get("name") == ASK and ASK not in inbox.commands


def text_of(event: Json) -> str:
    return " ".join(str(option["value"]) for option in event["data"].get("options", ()))


def obstacle(event: Json) -> str:
    """Why the answer could not be posted, if so. Commands work where the bot may not post."""
    if "guild_id" not in event or "app_permissions" not in event:
        return ""
    names = permissions.lacking(int(event["app_permissions"]), event["channel"]["type"])
    return permissions.advice(names, event["channel_id"]) if names else ""


def privately(text: str) -> Json:
    return {"type": MESSAGE, "data": {"content": text, "flags": EPHEMERAL}}


def receipt(event: Json, message: IncomingMessage, question: bool) -> Json:
    """The immediate response. The answer follows as an ordinary post, from any process."""
    if message.pressed:
        return {"type": NO_MESSAGE}
    # A command's arguments may be a code, so only a question is shown.
    shown = f">>> {text_of(event)}" if question else f"-# /{event['data']['name']}"
    return {"type": MESSAGE, "data": QUIET | {"content": shown}}
