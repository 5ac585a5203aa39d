"""A group's profile holds for what its members add to it from their direct chats."""

import pytest

from tests.profiles.helpers import GROUP, House
from tests.profiles.test_approvers import asked, decided
from tests.schedules.helpers import timers
from tests.sharing.neighbours import FAMILY, meet, name_of, reply
from tests.simulators.world import OWNER


def calls(group):
    return {
        "write_file": {"path": f"/groups/{group}/new.md", "content": "sweets"},
        "edit_file": {"path": f"/groups/{group}/list.md", "old": "milk", "new": "sweets"},
        "remember": {"text": "sweets", "group": group},
        "tell": {"to": group, "text": "sweets"},
        "schedule": {"to": group, "prompt": "sweets", "when": "in 1h"},
    }


async def under(world, stack, fields):
    house = await House(world, stack).start()
    world.gateway = house.gateway
    await house.say(OWNER, "/whoami")
    await world.use_tool(2, "write_file", {"group": 1}, path="list.md", content="milk")
    chat = world.chats[2]
    house.write("calm", fields)
    await house.say(OWNER, "/profile calm", **GROUP)
    return house, chat, await name_of(world, chat)


async def test_a_tool_that_the_group_lacks_adds_nothing_from_a_direct_chat(anywhere, stack):
    house, chat, group = await under(anywhere, stack, "tools: [recall, read_file]")
    for tool, given in calls(group).items():
        result = await anywhere.use_tool(2, tool, **given)
        assert result["is_error"] and "profile" in result["content"], tool
    assert "profile" in await house.say(2, "/remember sweets", **GROUP)
    read = await anywhere.use_tool(2, "read_file", path=f"/groups/{group}/list.md")
    assert "milk" in read["content"] and not await timers(house.gateway, "schedule/")
    assert "sweets" not in anywhere.platform.transcript(chat)
    assert not (await anywhere.use_tool(2, "remember", text="I like sweets"))["is_error"]


@pytest.mark.parametrize("tool", ["write_file", "remember", "tell", "schedule"])
async def test_the_groups_moderator_approves_what_comes_from_a_direct_chat(world, stack, tool):
    house, _, group = await under(world, stack, f"ask: {tool}\napprover: moderator")
    await house.say(3, "/whoami")
    await house.give(3, "moderator", **GROUP)
    said, post = await asked(house, call=(tool, calls(group)[tool]))
    assert post.chat == world.platform.user_id(3) and "sweets" in post.text
    await decided(house, 3, post, "Deny")
    await world.told(said, "FINIS")
    assert "not approved" in world.model.calls[-1].tool_results[0]["content"]
    assert "Shared with" not in world.posted_since(said)


async def test_a_persons_own_profile_asks_once_for_what_goes_to_a_group(world, stack):
    house, chat, group = await under(world, stack, "budget: 9")
    house.write("careful", "ask: tell\napprover: owner")
    await house.give(2, "careful")
    said, post = await asked(house, call=("tell", {"to": group, "text": "go"}))
    await decided(house, OWNER, post)
    await world.told(said, "Shared with")
    await world.platform.wait_for(chat, "A message from")


async def test_a_child_starts_no_swarm(world, stack):
    house = await House(world, stack).start()
    await house.give(2, "child")
    assert "profile" in await house.say(2, "/swarm do my homework")
    assert not world.model.calls


async def test_a_groups_budget_may_be_less_than_a_cent(world, stack):
    (folder := world.home / "profiles").mkdir()
    (folder / "thrift.md").write_text("---\nbudget: 0.0001\n---\nBe brief.\n")
    await meet(world, stack)
    assert "now has the profile" in await reply(world, OWNER, "/profile thrift", **FAMILY)
