"""In release 1.0 each person had data of their own in each group. It stays theirs alone.

The fixture has one group on Telegram. Ada's conversation, memory, file and schedule there say
"otter", and Ben's "badger". Ada's turn Q101 has read her file and waits for the model, and her
Q102 is queued behind it. Never make the fixture anew.
"""

import json
import re

import pytest

from agent_core.store import ops
from tests.groups.helpers import Talk
from tests.memory.helpers import everything, idle, send
from tests.operate.test_format_1 import FIXTURES
from tests.simulators.service import until
from tests.simulators.world import OWNER

ADA, BEN, CLEO = 2, 3, 4
KINDS = ("talk", "memory", "file", "schedule")
QUERY = " ".join(f"{animal}{kind}" for animal in ("otter", "badger") for kind in KINDS)


def kinds_in(text, animal="otter"):
    return set(re.findall(f"{animal}({'|'.join(KINDS)})", text.replace(QUERY, "")))


@pytest.fixture
async def group(stored, cli, app):
    status, said = await cli("import", FIXTURES / "format-1-group.tar.gz")
    assert status == 0, said
    for user in (ADA, BEN):  # so that Telegram knows the group and lets the bot write to them
        chat = (await stored.platform.say(user, "", group=1)).chat
        await stored.platform.say(user, "")
    gateway = await app(rate_limit=0)
    await stored.platform.wait_for(chat, "A102")
    await idle(gateway)
    await gateway.store.commit(ops.drop("seen"))  # the simulator numbers its messages anew
    talk = Talk(stored, gateway)
    talk.chat = chat
    return talk


async def sent_for(group, user, line, /, **where):
    """The text and files that a command brings to the person's direct chat."""
    posts = group.platform.posts[group.platform.user_id(user)]
    before = len(posts)
    await group.platform.say(user, line, mention=bool(where), **where)
    await until(lambda: posts[before:], what=line)
    await idle(group.gateway)
    files = (file.data.decode() for post in posts[before:] for file in post.files)
    return "\n".join([*(post.text for post in posts[before:]), *files])


async def seen_through_tools(group, user, /, **where):
    first = len(group.world.model.calls)
    for tool, given in [
        ("recall", {"query": QUERY}),
        ("read_chat", {"group": "G1"}),
        ("read_file", {"path": "notes.txt"}),
        ("grep", {"pattern": "file", "path": "." if where else "/groups"}),
        ("schedules", {"action": "list"}),
    ]:
        await group.world.use_tool(user, tool, where, **given)
    return json.dumps([call.body for call in group.world.model.calls[first:]])


async def test_turns_that_were_waiting_are_answered_and_publish_nothing(group):
    shown = group.platform.transcript(group.chat)
    (resumed,) = (call for call in group.world.model.calls if call.tool_results)
    assert "Q101" in resumed.all_text and shown.count("FINIS") == 2 and "A102" in shown
    assert not group.world.model_saw("badger")
    assert kinds_in(json.dumps([call.body for call in group.world.model.calls])) <= {"file"}
    assert not kinds_in(await group.view(BEN))


async def test_no_turn_in_the_group_gets_it(group):
    for user in (ADA, CLEO, OWNER):
        seen = await seen_through_tools(group, user, group=1)
        assert not kinds_in(seen, "badger")
        assert kinds_in(seen) <= ({"schedule"} if user == ADA else set())
    for user in (CLEO, OWNER):
        assert not kinds_in(await group.command(user, "/schedule"))


async def test_its_person_alone_finds_it_from_a_direct_chat(group):
    for user in (ADA, CLEO):
        await group.ask(user)
    seen = await seen_through_tools(group, ADA)
    assert kinds_in(seen) == {*KINDS} and not kinds_in(seen, "badger")
    assert not kinds_in(await seen_through_tools(group, CLEO))


async def test_its_person_alone_lists_and_exports_it(group):
    for line, where, kinds in [
        ("/list", group.where, {"talk"}),
        ("/memory", group.where, {"memory"}),
        ("/export", group.where, {"talk", "memory"}),
        ("/export", {}, {"talk", "memory"}),
        ("/schedule", {}, {"schedule"}),
    ]:
        sent = await sent_for(group, BEN, line, **where)
        assert kinds_in(sent, "badger") == kinds and not kinds_in(sent), (line, where)
    assert "badger" not in group.platform.transcript(group.chat)


@pytest.mark.parametrize("where", [{"group": 1, "mention": True}, {}], ids=["there", "directly"])
async def test_its_person_erases_it_and_nobody_elses(group, where):
    for line in ("/erase", "/erase yes"):
        await send(group.world, group.gateway, ADA, line, **where)
    files = (path.read_text() for path in group.world.home.glob("workspaces/**/notes.txt"))
    left = "\n".join([await everything(group.gateway), *files])
    assert "otter" not in left and "Q101" not in left and "A101" not in left
    assert kinds_in(left, "badger") == {*KINDS}
