"""A group's workspace: whose quota, who may erase, and two people at once."""

import asyncio
import json
from unicodedata import normalize

import pytest

from agent_core.errors import Problem
from agent_core.features.tools.housekeeping import Housekeeping
from tests.in_process import feature, start
from tests.memory.helpers import send
from tests.operate.conftest import cli as cli
from tests.schedules.test_team import team
from tests.sharing.hands import hands as hands
from tests.simulators.chat import File
from tests.simulators.service import until
from tests.tools.conftest import bubblewrap as bubblewrap

GROUP = {"group": 1}
#: Runs until the test lets it go on.
HOLD = "touch started; until [ -e go ]; do sleep 0.05; done; rm started go"


async def members(hands, *users, **more):
    return [await hands.turn(user, group=1, **more) for user in users]


async def write(hands, user, path, content, group=1):
    ctx = await hands.turn(user, group=group)
    return await hands.use("write_file", ctx, path=path, content=content)


async def add(hands, user, path, line):
    ctx = await hands.turn(user, group=1)
    result = await hands.use("edit_file", ctx, path=path, old="List\n", new=f"List\n{line}\n")
    assert not result.is_error, result.text


async def names(hands):
    root = await hands.root(group=1)
    return sorted(str(path.relative_to(root)) for path in root.rglob("*"))


async def erase(hands, user):
    """In the group. Returns what is said of the files that stay."""
    try:
        await feature(hands.gateway, Housekeeping).clear(await hands.turn(user, group=1))
    except Problem as problem:
        return str(problem)
    return ""


async def test_members_and_threads_share_files_and_are_told_their_names(anywhere, stack):
    await start(anywhere, stack)
    platform = anywhere.platform
    assert "shared files" not in (await anywhere.ask(2, mention=True, **GROUP)).all_text
    await anywhere.use_tool(2, "write_file", GROUP, path="shopping.txt", content="marmalade")
    await anywhere.ask(3, mention=True, files=[File("rota.txt", "text/plain", b"bins")], **GROUP)
    begin = platform.open_topic if platform.name == "telegram" else platform.say
    for where in (GROUP, {"thread": await begin(3, "errands", **GROUP)}):
        asked = await anywhere.ask(4, "what is on the list?", mention=True, **where)
        assert "rota.txt\nshopping.txt" in asked.all_text
        assert "/groups" not in json.dumps(asked.body["system"])
        assert "marmalade" in str(
            await anywhere.use_tool(4, "read_file", where, path="shopping.txt")
        )
    for where in (None, {"group": 2}):
        assert (await anywhere.use_tool(2, "read_file", where, path="shopping.txt"))["is_error"]


async def test_a_private_turns_files_and_their_names_stay_from_the_cloud(
    bubblewrap, hands, world, local
):
    hands = await hands(private_patterns="zebra")
    (ctx,) = await members(hands, 2, local=True)
    await hands.use("write_file", ctx, path="clinic.txt", content="tangerine")
    await hands.bash("cp private/clinic.txt private/copy; cp private/copy .", ctx)
    for name in ("zebra.txt", "plain.txt"):
        await write(hands, 2, name, "x")
    asked = (await world.ask(3, mention=True, **GROUP)).all_text
    assert "plain.txt" in asked and "clinic" not in asked and "zebra" not in asked
    (ctx,) = await members(hands, 3)
    for command in ("grep -r tang .", "true; grep -r tang ."):
        assert "tangerine" not in await hands.bash(command, ctx)
    assert not ctx.turn.private
    await hands.use("read_file", ctx, path="private/copy")
    assert ctx.turn.private


@pytest.mark.parametrize("by_command", [False, True])
async def test_each_pays_for_what_they_add_even_to_anothers_file(bubblewrap, hands, by_command):
    hands = await hands(workspace_mb=1)

    async def grow(user, kilobytes):
        (ctx,) = await members(hands, user)
        if by_command:
            return await hands.bash(f"yes | head -c {kilobytes}K >> list", ctx)
        more = {"old": "List\n", "new": "List\n" + "y\n" * 512 * kilobytes}
        result = await hands.use("edit_file", ctx, path="list", **more)
        return result.text * result.is_error

    await write(hands, 2, "list", "List\n")
    assert not await grow(3, 900)
    assert "One person may add 1 MB" in await grow(3, 200)
    assert (await write(hands, 3, "more", "x" * 200_000)).is_error
    assert not (await write(hands, 2, "mine", "x" * 900_000)).is_error
    await hands.bash("mv mine moved; rm list", await hands.turn(4, group=1))
    assert not (await write(hands, 3, "more", "x" * 900_000)).is_error
    assert (await write(hands, 2, "again", "x" * 900_000)).is_error


async def test_a_command_over_its_share_loses_only_its_own_files(bubblewrap, hands):
    hands = await hands(workspace_mb=1)
    await write(hands, 2, "large", "x" * 1_000_000)
    fill = "for n in 1 2 3; do head -c 600K /dev/zero > f$n; done"
    assert "did not fit" in await hands.bash(fill, await hands.turn(3, group=1))
    assert len(found := await names(hands)) == 2 and "large" in found


async def test_a_groups_total_is_bounded(hands):
    hands = await hands(workspace_mb=1)
    wrote = [await write(hands, user, f"f{user}", "x" * 1_000_000) for user in range(2, 7)]
    assert [result.is_error for result in wrote] == [False] * 4 + [True]
    assert "may take 4 MB" in wrote[-1].text


async def test_erasing_removes_a_persons_own_files_and_leaves_a_common_list(bubblewrap, hands):
    hands = await hands()
    await write(hands, 2, "list", "List\n")
    await write(hands, 2, "both/two", "x")
    await write(hands, 3, "both/three", "x")
    await hands.bash("mkdir made; echo x > made/it", await hands.turn(2, group=1))
    await hands.bash("mv made/it made/moved", await hands.turn(3, group=1))
    await add(hands, 3, "list", "milk")
    assert "changed them too: list." in await erase(hands, 2)
    assert await names(hands) == ["both", "both/three", "list"]
    assert not await erase(hands, 3)
    assert await names(hands) == []


async def test_erasing_makes_no_room_in_a_file_that_stays(hands):
    hands = await hands(workspace_mb=1)
    await write(hands, 2, "list", "List\n")
    await add(hands, 3, "list", "x" * 900_000)
    with pytest.raises(Problem, match="stay there: 1"):
        await feature(hands.gateway, Housekeeping).erase((await hands.turn(3)).person)
    assert (await write(hands, 3, "more", "x" * 900_000)).is_error
    assert not (await write(hands, 2, "more", "x" * 900_000)).is_error


async def test_erasing_in_a_direct_chat_reaches_every_group_and_attachments(app, world):
    gateway = await app()
    for user, group in [(2, 1), (2, 2), (3, 1)]:
        file = File(f"from-{user}.txt", "text/plain", b"x")
        await world.ask(user, files=[file], group=group, mention=True)
    for line in ("/erase", "/erase yes"):
        await send(world, gateway, 2, line)
    assert [path.name for path in world.home.rglob("from-*")] == ["from-3.txt"]
    assert "from-2" not in (await world.ask(3, mention=True, **GROUP)).all_text


async def test_linking_carries_the_files_and_their_bytes(hands):
    hands = await hands(workspace_mb=1)
    keeper = feature(hands.gateway, Housekeeping)
    two, three, four = (ctx.person for ctx in await members(hands, 2, 3, 4))
    for user in (2, 4):
        await write(hands, user, f"f{user}", "x" * 900_000)
    with pytest.raises(Problem, match="do not fit"):
        await keeper.before_merge(two, four)
    await keeper.merge(two, three)
    assert (await write(hands, 3, "more", "x" * 900_000)).is_error
    await keeper.erase(three)
    assert await names(hands) == ["f4"]


async def test_an_export_carries_the_files_and_who_added_them(hands, cli, tmp_path):
    before = await hands(workspace_mb=1)
    for user in (2, 3):
        await write(before, user, f"f{user}", "x" * 900_000)
    await before.gateway.close(0)
    assert (await cli("export", tmp_path / "export"))[0] == 0
    status, said = await cli("import", tmp_path / "export", MINICLAW_HOME=str(tmp_path / "new"))
    assert status == 0, said
    after = await hands(workspace_mb=1, home=tmp_path / "new")
    assert (await write(after, 2, "more", "x" * 900_000)).is_error
    assert not await erase(after, 2)
    assert await names(after) == ["f3"]


async def test_edits_at_once_all_take_effect_across_gateways(hands, redis):
    both = [await hands(redis_url=redis.url), await hands(redis_url=redis.url)]
    await write(both[0], 2, "list", "List\n")
    await asyncio.gather(*(add(both[n % 2], n, "list", f"item {n}") for n in range(2, 14)))
    lines = (await both[0].root(group=1) / "list").read_text().splitlines()
    assert sorted(lines[1:]) == sorted(f"item {n}" for n in range(2, 14))


async def test_a_write_over_an_unseen_change_is_refused_with_the_content(hands):
    hands = await hands()
    for _ in range(2):  # the second time as after a crash
        assert not (await write(hands, 2, "list", "List\n")).is_error
    assert (await write(hands, 3, "list", "eggs")).is_error
    (ctx,) = await members(hands, 3)
    await hands.use("read_file", ctx, path="list")
    await add(hands, 2, "list", "milk")
    await hands.use("edit_file", ctx, path="list", old="List", new="Shopping")
    refused = await hands.use("write_file", ctx, path="list", content="Shopping\neggs")
    assert refused.is_error and "Shopping\nmilk" in refused.note
    for content in ("milk\neggs", "milk\neggs\ntea"):
        assert not (await hands.use("write_file", ctx, path="list", content=content)).is_error


async def test_of_two_who_begin_the_same_list_one_is_told(hands):
    hands = await hands()
    wrote = await asyncio.gather(*(write(hands, user, "list", f"by {user}") for user in (2, 3)))
    assert sorted(result.is_error for result in wrote) == [False, True]


async def test_a_command_does_not_run_on_a_file_that_changed_since_it_was_read(bubblewrap, hands):
    hands = await hands()
    await write(hands, 2, "list", "List\n")
    (ctx,) = await members(hands, 3)
    await hands.bash("cat list", ctx)
    await add(hands, 2, "list", "milk")
    assert "Not run" in await hands.bash("printf 'List\\neggs' > list", ctx)
    assert "milk" in await hands.bash("cat list", ctx)
    assert not (await hands.use("write_file", ctx, path="list", content="milk, eggs")).is_error
    assert not await hands.bash("echo tea >> list", ctx)


@pytest.mark.parametrize(
    ("then", "copies"), [("cp .old list", 1), ("echo tea >> list", 0)], ids=["undone", "kept"]
)
async def test_a_long_command_holds_up_no_edit_and_loses_none(bubblewrap, hands, then, copies):
    hands = await hands()
    await write(hands, 2, "list", "List\n")
    root, (slow, other) = await hands.root(group=1), await members(hands, 3, 4)
    running = asyncio.create_task(hands.bash(f"cp list .old; {HOLD}; {then}", slow))
    await until((root / "started").exists, what="the command")
    await add(hands, 2, "list", "milk")
    await write(hands, 2, "own", "x")
    assert "milk" in await hands.bash("cat list", other)
    waiting = asyncio.create_task(hands.bash("touch fourth", other))
    (root / "go").touch()
    assert "list was written while this ran" in await running and not await waiting
    kept = [*root.glob("conflict-*")]
    assert len(kept) == copies and "milk" in [*kept, root / "list"][0].read_text()
    await erase(hands, 3)
    assert {"own", "fourth"} <= {*await names(hands)} and ".old" not in await names(hands)


async def test_only_a_moderator_releases_a_groups_files_to_the_cloud(hands):
    before = await hands(model="local", local_model="tiny")
    await write(before, 2, "notes", "tangerine")
    await before.gateway.close(0)
    after = await hands()
    release = after.gateway.agent.features.commands["release"].run
    member, owner = await members(after, 3, 1)
    with pytest.raises(Problem, match="moderator"):
        await release(member, "")
    assert "can now read" in await release(owner, "")


@pytest.mark.parametrize(
    ("stored", "typed"),
    [
        ("Shot at 9.41\u202fAM.txt", "Shot at 9.41 AM.txt"),
        (normalize("NFD", "Schüler/café.txt"), "Schüler/café.txt"),
        ("two  spaces\uff081\uff09.txt", "two spaces(1).txt"),
    ],
)
async def test_a_retyped_name_finds_its_file(hands, stored, typed):
    hands = await hands()
    await hands.use("write_file", path=stored, content="plum")
    await hands.use("edit_file", path=typed, old="plum", new="pear")
    assert (await hands.use("read_file", path=typed)).text == "pear"
    assert (await hands.use("glob", pattern=typed)).text == stored


async def test_a_swarms_files_are_the_groups_and_count_as_its_starters(hands, world):
    world.model.script = team()
    hands = await hands()
    said = await world.platform.say(2, "/swarm build it", mention=True, **GROUP)
    await world.told(said, r"(?s)made\.py.*APPROVED")
    assert "made.py" in (await hands.use("glob", await hands.turn(3, group=1), pattern="*")).text
    await erase(hands, 2)
    assert not [*world.home.rglob("made.py")]
