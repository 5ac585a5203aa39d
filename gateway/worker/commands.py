"""Recognises and runs commands."""

import re
from collections.abc import Mapping
from difflib import get_close_matches

from agent_core.context import Context
from agent_core.errors import Problem
from agent_core.feature import Command

#: These do not touch the conversation, and so need not wait for its running turn.
IMPATIENT = {"pair", "revoke", "role", "people", "allow", "budget", "unlink", "folder", "erase"}
IMPATIENT |= {"help", "whoami", "status", "cost", "tools", "skills", "agents", "profile"}
IMPATIENT |= {"listen", "ignoreme", "mute", "leave"}
_MEANT = {"clear": "new", "reset": "new", "restart": "new", "cancel": "stop", "usage": "cost"}
_COMMAND = re.compile(r"/([A-Za-z][A-Za-z_-]{0,31})(?:\s+|[.!。！]?$)")
INTERRUPTED = (
    "I was interrupted while running /{}, and did not run it again. It may have taken effect, so "
    "check before you repeat it."
)


def _suggestion(name: str, commands: Mapping[str, Command]) -> str:
    return _MEANT.get(name) or "".join(get_close_matches(name, commands, 1, 0.7))


def parse(text: str, commands: Mapping[str, Command]) -> tuple[str, str] | None:
    """The name and arguments. "/tmp is full" is no command, while "/hlep" is a mistyped one."""
    if not (match := _COMMAND.match(text)):
        return None
    name, arguments = match[1].lower(), text[match.end() :].strip()
    if name == "start":  # Telegram's first message
        return "help", name
    return (
        (name, arguments)
        if name in commands or not arguments or _suggestion(name, commands)
        else None
    )


async def run(commands: Mapping[str, Command], ctx: Context, name: str, arguments: str) -> str:
    if not (found := commands.get(name)):
        close = _suggestion(name, commands)
        hint = f"Did you mean /{close}?" if close else "/help lists them."
        raise Problem(f"There is no command /{name}. {hint}")
    if found.owner and not ctx.policy.admin:
        raise Problem(f"Only an owner can use /{name}.")
    if found.private and ctx.room.group:
        raise Problem(f"/{name} works only in a direct message.")
    return await found.run(ctx, arguments)
