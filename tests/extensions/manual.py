"""The examples of docs/extending.md, and small helpers for them."""

import json
import re
from pathlib import Path

from agent_core.entries import HOST
from agent_core.tool import Call
from agent_core.turn.origin import Origin

PAGE = (Path(__file__).parents[2] / "docs" / "extending.md").read_text()


def example(words):
    [found] = [code for code in re.findall(r"(?s)```\w+\n(.*?)```", PAGE) if words in code]
    return found


async def reply_to(world, user, line):
    return world.posted_since(await world.command(user, line))


async def use(gateway, tool, origin=None, chat=None, local=False, **given):
    """One call with all its hooks, as the local owner unless `origin` says otherwise."""
    ctx, _ = await gateway.contexts.of(origin or HOST)
    ctx.turn.private, ctx.chat = local, chat or ctx.chat
    return await gateway.agent.use_tool(ctx, Call("call", tool, given))


def configure(world, **servers):
    (world.home / "mcp.json").write_text(json.dumps({"mcpServers": servers}))


def origin_of(world, user):
    return Origin.of(world.platform.name, world.platform.user_id(user), world.chats[user])


async def tool_result(world, user, name, /, **given):
    """Have the model call a tool that it was not offered directly."""
    return str((await world.use_tool(user, "more_tools", name=name, input=given))["content"])


async def sign_in_link(world, user, server):
    said = await world.command(user, f"/signin {server}")
    await world.told(said, "address to nobody else|failed|has to register")
    payload = json.dumps(world.platform.posts[said.chat][-1].payload)
    links = re.findall(r"http://[^\s\"|>)\\]+code_challenge[^\s\"|>)\\]+", payload)
    assert links, world.posted_since(said)
    return links[0].replace("&amp;", "&")
