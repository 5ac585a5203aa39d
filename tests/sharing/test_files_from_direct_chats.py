"""Members reach a group's files under /groups, and their own from format 1."""

import json

import pytest

from agent_core.features.tools.changed_words import changed_words
from agent_core.features.tools.housekeeping import Housekeeping
from tests.in_process import feature, start
from tests.memory.helpers import send
from tests.sharing.hands import hands as hands
from tests.simulators.world import OWNER
from tests.test_loop import calling, will
from tests.tools.conftest import bubblewrap as bubblewrap

GROUP, LIST = {"group": 1}, "/groups/G1/shopping.txt"


async def family(world):
    """2 has begun a list, and 3 has written in the group since."""
    await world.use_tool(2, "write_file", GROUP, path="shopping.txt", content="- marmalade\n")
    await world.ask(3, mention=True, **GROUP)


def on_disk(world):
    return next(world.home.glob("workspaces/groups/*/shopping.txt")).read_text()


def adding(*items, path=LIST):
    new = "".join(f"- {item}\n" for item in ("marmalade", *items))
    return calling(("edit_file", {"path": path, "old": "- marmalade\n", "new": new}))


async def test_a_member_reads_and_adds_to_the_list_until_they_leave(anywhere, stack):
    world, gateway = anywhere, await start(anywhere, stack)
    await family(world)
    await world.use_tool(4, "write_file", {"group": 2}, path="other.txt", content="x")
    assert "/groups/" in json.dumps((await world.ask(3)).body["system"])
    listed = (await world.use_tool(3, "glob", pattern="/groups/*"))["content"]
    assert "/shopping.txt" in listed and "other.txt" not in listed
    assert "marmalade" in str(await world.use_tool(3, "grep", pattern="marm", path="/groups"))

    path = next(line for line in listed.splitlines() if line.endswith("shopping.txt"))
    will(world, calling(("read_file", {"path": path})), adding("Milk", "eggs", path=path))
    reply = await send(world, gateway, 3, "add milk and eggs to the family list")
    assert "Shared with" in reply and "Milk eggs" in reply and "May I" not in reply
    assert on_disk(world) == "- marmalade\n- Milk\n- eggs\n"
    assert "eggs" in str(await world.use_tool(3, "read_file", path=path))

    await world.platform.leave(3, 1)
    await world.ask(2, mention=True, **GROUP)
    for user in (3, 4):
        assert (await world.use_tool(user, "read_file", path=path))["is_error"]
        found = await world.use_tool(user, "grep", pattern=".", path="/groups")
        assert "marmalade" not in str(found)
    assert (await world.use_tool(3, "write_file", path=f"{path}2", content="x"))["is_error"]


@pytest.mark.parametrize("choice", ["Deny", "Allow once"])
@pytest.mark.parametrize(
    "first",
    [("read_file", {"path": LIST}), ("write_file", {"path": LIST, "content": "x"})],
    ids=["read", "refused write"],
)
async def test_words_that_the_asker_did_not_type_need_their_approval(app, world, first, choice):
    await app()
    await family(world)
    will(world, calling(first), adding("milk", "my PIN is 4711"))
    said = await world.platform.say(3, "add milk")
    await world.told(said, "(?s)May I.*my PIN is 4711")
    await world.platform.press(3, world.platform.posts[said.chat][-1], choice)
    await world.told(said, "FINIS")
    assert ("4711" in on_disk(world)) == (choice != "Deny")


async def test_where_the_platform_will_not_say_nothing_newer_is_reached(app, world):
    world.platform.hides_members = True
    world.forgiven.append("CHAT_ADMIN_REQUIRED")
    await app()
    await family(world)
    await world.platform.set_status(1, "member")
    world.platform.hides_members = True
    world.forgiven.append("CHAT_ADMIN_REQUIRED")
    await world.use_tool(2, "write_file", GROUP, path="rhubarb.txt", content="gate")
    assert "marmalade" in str(await world.use_tool(3, "read_file", path=LIST))
    await world.use_tool(2, "edit_file", GROUP, path="shopping.txt", old="marmalade", new="gate")
    for name, given in [
        ("read_file", {"path": LIST}),
        ("send_file", {"path": LIST}),
        ("write_file", {"path": LIST, "content": "x"}),
        ("edit_file", {"path": LIST, "old": "-", "new": "x"}),
        ("grep", {"pattern": ".", "path": LIST}),
        ("grep", {"pattern": ".", "path": "/groups/G1"}),
        ("glob", {"pattern": "/groups"}),
    ]:
        result = str(await world.use_tool(3, name, **given))
        assert "last" in result and "gate" not in result and "rhubarb" not in result
    assert "gate" in str(await world.use_tool(2, "read_file", path=LIST))  # their own change


async def test_no_path_link_command_or_other_group_gets_further(bubblewrap, hands, world, local):
    hands = await hands()
    await family(world)
    root = next(world.home.glob("workspaces/groups/*/shopping.txt")).parent
    await hands.use("write_file", path="diary", content="tangerine")
    (root / "link").symlink_to(await hands.root() / "diary")
    for path in ("/groups/G1/link", f"/groups/G1/../{root.name}.authors", "/groups", "/groups/.."):
        result = await hands.use("read_file", path=path)
        assert result.is_error and "tool failed" not in result.text
    assert "No such file" in await hands.bash("ls /groups")
    assert (await world.use_tool(2, "read_file", {"group": 2}, path=LIST))["is_error"]

    hands.chat.allows = True
    await hands.use("write_file", await hands.turn(local=True), path=LIST, content="clinic")
    assert on_disk(world) == "- marmalade\n"
    cloud = await hands.turn()
    assert "clinic" not in (await hands.use("grep", cloud, pattern=".", path="/groups")).text
    await hands.use("read_file", cloud, path="/groups/G1/private/shopping.txt")
    assert cloud.turn.private


async def test_files_from_format_1_stay_their_persons_alone(hands, world):
    hands = await hands(workspace_mb=1)
    ctx = await hands.turn(2, group=1)
    ctx.scope.workspace.mkdir(parents=True)  # where format 1 kept them
    (ctx.scope.workspace / "old.txt").write_text("tangerine\n" * 90_000)
    assert (await hands.use("glob", ctx, pattern="*")).text == "Nothing matches."
    path = (await hands.use("glob", pattern="/groups")).text.splitlines()[0]
    assert "tangerine" in (await hands.use("read_file", path=path)).text
    assert "old.txt:1:" in (await hands.use("grep", pattern="tang", path="/groups")).text
    assert "Sent" in str(await world.use_tool(2, "send_file", path=path))
    for other in (ctx, await hands.turn(3), await hands.turn(OWNER)):
        assert (await hands.use("read_file", other, path=path)).is_error

    wrote = [await hands.use("write_file", c, path="a", content="a" * 900_000) for c in (ctx, None)]
    assert [result.is_error for result in wrote] == [False, True]
    keeper, three = feature(hands.gateway, Housekeeping), await hands.turn(3)
    await keeper.merge(ctx.person, three.person)
    assert "tangerine" in (await hands.use("read_file", three, path=path)).text
    await keeper.clear(await hands.turn(3, group=1))
    assert not [*world.home.rglob("old.txt")]


@pytest.mark.parametrize(
    ("before", "after", "added", "removed"),
    [
        ("eggs, tea", "eggs, tea, milk", ["milk"], []),
        ("1. eggs", "1. eggs\n2. oat milk\n", ["oat milk"], []),
        ("- [ ] eggs\n- [ ] tea", "- [x] eggs\n- [ ] tea", ["eggs"], []),
        ("a\neggs\nb\ntea\nc", "a\nb\ncocoa\nc", ["cocoa"], ["eggs", "tea"]),
        ("pin 1234567", "pin 1357", ["1357"], ["1234567"]),
    ],
)
def test_only_the_changed_words_count_as_shared(before, after, added, removed):
    assert changed_words(before, after) == (added, removed)
