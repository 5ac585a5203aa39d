"""The commands about the gateway itself."""

from agent_core.context import Context
from agent_core.feature import Command, Core, Feature, command
from agent_core.features.routing.router import Router
from agent_core.turn.profile import CHILD
from agent_core.util.language import N_, joined, tr

#: The commands that /help begins with, by who asks and where.
FOR_ALL = ("new", "stop", "schedule")
FOR_ADULTS = ("memory", "cost", "list")
IN_GROUPS = ("ignoreme",)
FOR_MODERATORS = ("listen", "documents")
FOR_OWNERS = ("status", "model", "pair", "people", "allow", "profile", "budget")
STOP_FOR_MODERATORS = N_("Stop my answer to you; moderators add a name or `all`")


def _everyday(ctx: Context) -> set[str]:
    policy, group = ctx.policy, ctx.room.group
    names = {*FOR_ALL, *FOR_ADULTS * (CHILD not in policy.profiles), *FOR_OWNERS * policy.admin}
    if not policy.allows("schedule"):
        names.remove("schedule")
    if group:
        return names - {"list", "pair"} | {*IN_GROUPS, *FOR_MODERATORS * policy.moderates}
    return names - {"allow"}


def _may_use(ctx: Context, found: Command) -> bool:
    if found.tool and not ctx.policy.allows(found.tool):
        return False
    return (ctx.policy.admin or not found.owner) and not (found.private and ctx.room.group)


def _help(ctx: Context, found: Command) -> str:
    stops_others = found.name == "stop" and ctx.room.group and ctx.policy.moderates
    return tr(STOP_FOR_MODERATORS) if stops_others else tr(found.help)


class BasicCommands(Feature):
    def __init__(self, agent: Core, router: Router) -> None:
        super().__init__(agent)
        self._router = router

    @command("help", "List the usual commands, `all`, or those that match a word", repeatable=True)
    async def help(self, ctx: Context, arguments: str) -> str:
        if arguments == "start":
            return tr(
                "Hello! Write to me and I will answer. /new starts afresh, and /help lists more."
            )
        lines = {
            found.name: f"- /{found.name}: {_help(ctx, found)}"
            for found in self.agent.features.commands.values()
            if _may_use(ctx, found)
        }
        if (word := arguments.strip("`'\"./ ").lower()) == "all":
            return "\n".join(lines.values())
        if word and (matching := [line for line in lines.values() if word in line.lower()]):
            return "\n".join(matching)
        everyday = _everyday(ctx)
        head = tr("No command matches that.") if word else tr("Just write to me, or use a command.")
        few = "\n".join(line for name, line in lines.items() if name in everyday)
        more = tr("`/help all` lists the rest, and `/help WORD` searches them.")
        return f"{head}\n\n{few}\n\n{more}"

    @command("whoami", "Show your account and role", repeatable=True)
    async def whoami(self, ctx: Context, arguments: str) -> str:
        who = tr("You are `{account}`, a member.", account=ctx.actor.account)
        if ctx.policy.admin:
            who = tr("You are `{account}`, an owner.", account=ctx.actor.account)
        where = tr("This group is `{group}`.", group=ctx.room.id) if ctx.room.group else ""
        return joined(" ", [who, where])

    @command(
        "status", "Show the model, the context, the cache and more", repeatable=True, personal=True
    )
    async def report(self, ctx: Context, arguments: str) -> str:
        parts = [await feature.status(ctx) for feature in self.agent.features.all]
        return joined("\n\n", parts)

    @command("tools", "List the tools that I can use for you here", repeatable=True)
    async def list_tools(self, ctx: Context, arguments: str) -> str:
        by_api = tr("Run by the API")
        lines = [
            f"- `{name}`: {tool.spec.get('description', by_api).split('. ')[0][:100]}"
            for name, tool in self._router.usable_tools(ctx).items()
            if arguments.lower() in name.lower()
        ]
        return "\n".join(lines) or tr("No tool matches.")
