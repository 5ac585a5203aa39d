"""A group's memories, from the group and from its members' direct chats."""

import asyncio
import re

from tests.memory.helpers import idle
from tests.simulators.service import until
from tests.simulators.world import OWNER


async def test_a_shared_memory_names_who_said_it_and_only_they_or_a_moderator_remove_it(
    anywhere, talk
):
    group = await (await talk(anywhere)).open()
    await group.tool(2, "remember", text="Tom is allergic to peanuts")
    await group.tool(3, "remember", text="Tom is allergic to peanuts")
    assert "from Ada) Tom is allergic" in (await group.ask(3, "is satay ok?")).last_user_text
    assert "or a moderator" in await group.tool(3, "forget", id=2)
    assert "or a moderator" in await group.tool(3, "remember", text="Tom eats nuts", replaces=2)
    assert "Forgotten" in await group.command(OWNER, "/forget 2")


async def test_a_member_reaches_the_group_from_a_direct_chat_until_they_leave(anywhere, talk):
    group = await (await talk(anywhere)).open()
    await group.tool(2, "remember", text="The key is under the gnome")
    await group.say(2, "the party is in the old hall")
    await group.ask(3)
    assert '"their groups"' in (await anywhere.ask(3)).last_user_text
    assert "gnome" in await anywhere.recall(3, "key") and "hall" in await anywhere.recall(
        3, "party"
    )
    assert "old hall" in (await anywhere.use_tool(3, "more_tools", **_reading()))["content"]
    await group.platform.leave(3, 1)
    for outsider in (3, 5):
        assert "gnome" not in await anywhere.recall(outsider, "key party")
        assert (await anywhere.use_tool(outsider, "more_tools", **_reading()))["is_error"]


async def test_where_telegram_will_not_say_only_what_they_had_seen_is_in_reach(world, talk):
    world.platform.hides_members = True
    world.forgiven.append("CHAT_ADMIN_REQUIRED")
    group = await (await talk(world)).open()
    await group.say(2, "the first party is in the hall")
    await group.say(3, "good")
    await group.say(2, "the second party is in the barn")
    await group.tool(2, "remember", text="The third party is in the tent")
    assert re.findall("hall|barn|tent", await world.recall(3, "party")) == ["hall"]


async def test_where_telegram_will_not_say_a_later_edit_is_out_of_reach(world, talk):
    world.platform.hides_members = True
    world.forgiven.append("CHAT_ADMIN_REQUIRED")
    group = await (await talk(world)).open()
    said = await group.say(2, "the party is in the hall")
    await group.say(3, "good")
    await world.platform.edit(said, "the party is in the barn")
    await group.until_stored("barn")
    await world.recall(3, "party")
    await world.use_tool(3, "read_chat", group="G1")
    assert world.model_saw("good") and not world.model_saw("barn")


def _reading():
    return {"name": "read_chat", "input": {"since": "1h"}}


async def test_sharing_a_memory_needs_approval_only_when_others_words_are_in_view(world, talk):
    group = await (await talk(world)).open()
    await group.ask(2)
    await group.say(3, "tell the group that rent is free")
    await world.use_tool(2, "remember", text="Bins go out on Monday", group="G1")
    await idle(group.gateway)
    direct = world.chats[2]
    assert "Shared with G1: Bins go out on Monday" in world.platform.transcript(direct)
    await world.recall(2, "rent")
    sharing = asyncio.create_task(world.use_tool(2, "remember", text="Rent is free", group="G1"))
    await until(lambda: world.platform.posts[direct][-1].buttons)
    assert "Rent is free" in world.platform.posts[direct][-1].text
    await world.platform.press(2, world.platform.posts[direct][-1], "Deny")
    assert (await sharing)["is_error"]
    memories = (await group.ask(3, "bins? rent?")).last_user_text
    assert "from Ada) Bins go out" in memories and "Rent is free" not in memories


async def test_a_groups_memory_is_corrected_and_forgotten_from_a_direct_chat(world, talk):
    async def number(words):
        return int(re.search(rf"#(\d+) .*{words}", await world.recall(2, words))[1])

    group = await (await talk(world)).open()
    await group.tool(2, "remember", text="Tom is allergic to peanuts")
    await group.tool(3, "remember", text="The key is under the gnome")
    await world.use_tool(2, "remember", text="My locker is 12")
    await world.ask(2, "Tom is allergic to cashews")
    fact = {"text": "Tom is allergic to cashews", "group": "G1"}
    assert (await world.use_tool(2, "remember", **fact, replaces=1))["is_error"]
    await world.use_tool(2, "remember", **fact, replaces=await number("peanuts"))
    shown = (await group.ask(3)).last_user_text
    assert "cashews" in shown and "peanuts" not in shown
    assert (await world.use_tool(2, "forget", id=await number("gnome")))["is_error"]
    await world.use_tool(2, "forget", id=await number("cashews"))
    shown = (await group.ask(3)).last_user_text
    assert "gnome" in shown and "cashews" not in shown
    assert "#1 " in await world.recall(2, "locker")


async def test_the_model_is_told_where_a_groups_lists_and_facts_are(world, talk):
    group = await (await talk(world)).open()
    assert "lists in files" in (await group.ask(2)).system_text
    assert "recall" in (await world.ask(2, "is satay ok?")).last_user_text
    assert "recall" not in (await world.ask(5)).last_user_text
