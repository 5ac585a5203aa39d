import re

from agent_core.feature import Ask, Feature
from agent_core.tool import tool
from agent_core.turn.origin import Origin, Room
from tests.cost.helpers import idle
from tests.in_process import feature, start
from tests.simulators.service import until
from tests.simulators.world import OWNER

GROUP = {"group": 1, "mention": True}
OTHER_GROUP = {"group": 2, "mention": True}


class Notes(Feature):
    def __init__(self, agent):
        super().__init__(agent)
        self.ran = []

    @tool()
    async def note(self, ctx, word: str) -> str:
        """Note a word."""
        self.ran.append(word)
        return f"noted {word}"

    @tool()
    async def share(self, ctx, text: str) -> str:
        """Pass a text on."""
        return str(await ctx.chat.approve(ctx, f"share\n{text}", Ask("It leaves.", text)))

    async def before_tool(self, ctx, call):
        return Ask("It is risky.") if "risky" in str(call.input) else None


class House:
    """A gateway in this process, with people who talk to it."""

    def __init__(self, world, stack):
        self.world, self.platform, self._stack = world, world.platform, stack
        self.platform.names |= {OWNER: "Olive", 2: "Kit", 3: "Barnaby", 4: "Perpetua"}

    async def start(self, **settings):
        self.gateway = await start(self.world, self._stack, [Notes], rate_limit=0, **settings)
        self.ran = feature(self.gateway, Notes).ran
        return self

    def write(self, name, fields="", body="Be brief."):
        (folder := self.world.home / "profiles").mkdir(exist_ok=True)
        (folder / f"{name}.md").write_text(f"---\n{fields}\n---\n{body}\n")

    async def say(self, user, text, **where):
        """All that is posted in answer, wherever that is, once the work is over."""
        space = " " * (self.platform.name == "slack" and not where)
        said = await self.platform.say(user, space + text, **where)
        self.world.chats[user] = said.chat

        def posted():
            posts = (post for chat in self.platform.posts.values() for post in chat)
            return "\n".join(post.text for post in posts if post.created > said.at)

        await until(posted, 20, f"a reply to {text}")
        await idle(self.gateway)
        return re.sub(r"\\(?=\W)", "", posted())

    async def give(self, user, name, **where):
        said = await self.say(OWNER, f"/profile {self.world.person(user)} {name}", **where)
        assert "now" in said or "no longer" in said, said

    async def policy(self, user, chat=""):
        room = Room(self.platform.name, chat, group=bool(chat))
        return (await self.gateway.contexts.of(Origin(self.world.person(user), room)))[0].policy

    async def link(self, issuer, joiner):
        code = re.search(r"/link ([A-Z2-9]{8})", await self.say(issuer, "/link"))[1]
        assert "Linked" in await self.say(joiner, f"/link {code}")
