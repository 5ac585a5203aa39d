"""Finds the account that someone means by a mention, a name or a reply."""

from agent_core.context import Context
from agent_core.errors import Problem
from agent_core.groups.group import Group
from agent_core.turn.origin import ACCOUNTS, Room
from agent_core.turn.scope import Scope
from agent_core.util.language import joined, tr
from agent_core.util.text import escaped

MAX_OFFERED = 10


def called(wanted: str, names: dict[str, str]) -> list[str]:
    """The accounts, of those in `names`, that have this id, this name, or else this in a name."""
    words = wanted.strip("@`'\"., ").casefold().split()
    spelt = {account: name.casefold().split() for account, name in names.items()}
    return (
        [account for account in names if [account.casefold()] == words]
        or [account for account, name in spelt.items() if words and name == words]
        or [account for account, name in spelt.items() if words and set(words) <= set(name)]
    )


async def group_name(scope: Scope, group: str) -> str:
    """Of the group with this id, such as telegram:-100, if it is known."""
    channel, _, chat = group.partition(":")
    return (await Group(scope.at(Room(channel, chat, group=True).place)).about()).get("name", "")


async def account_named(ctx: Context, wanted: str) -> str:
    """For an owner's command. Without words it is the author of the message replied to.

    In a group only its members are found by name, since the reply is read by all of them.
    """
    wanted, store = wanted.strip("`'\" "), ctx.scope.store
    channel, colon, user = wanted[:200].partition(":")
    if colon and user and " " not in wanted:
        spellings = [f"{channel.lower()}:{name}" for name in (user, user.upper())]
        known = zip(spellings, await store.space(ACCOUNTS).get_many(spellings), strict=True)
        return next((account for account, record in known if record), spellings[0])
    if not wanted and ctx.turn.replied_to:
        return ctx.turn.replied_to
    if wanted and len(ctx.turn.mentions) == 1:
        return ctx.turn.mentions[0]
    people = Group(ctx.scope).members if ctx.room.group else store.space(ACCOUNTS)
    names = {account: record.get("name", "") async for account, record in people.scan()}
    if len(meant := called(wanted, names)) == 1:
        return meant[0]
    if meant:
        lines = (f"- `{account}` {escaped(names[account])}" for account in meant[:MAX_OFFERED])
        several = tr("Several people have that name. Give one account:")
        raise Problem(joined("\n\n", [several, "\n".join(lines)]))
    raise Problem(
        tr(
            "I know nobody by that name. Mention them, reply to a message of theirs, or give an "
            "account that /people lists, such as `telegram:42`."
        )
    )
