"""How an account or a group is shown in the reply to an owner's command."""

from agent_core.context import Context
from agent_core.groups.group import Group, Member
from agent_core.groups.names import group_name
from agent_core.turn.origin import ACCOUNTS
from agent_core.util.text import escaped


async def member_here(ctx: Context, account: str) -> Member:
    """Someone who was only overheard has no account yet, and is known to their group alone."""
    return await Group(ctx.scope).member(account) if ctx.room.group else Member()


async def label_of(ctx: Context, id: str) -> str:
    """In Markdown. The id follows the name, since anyone can take any name."""
    record = await ctx.scope.store.space(ACCOUNTS).get(id) or {}
    name = (await member_here(ctx, id)).get("name") or record.get("name")
    name = name or await group_name(ctx.scope, id)
    return f"{escaped(name)} (`{id}`)" if name else f"`{id}`"
