"""What Discord's adapter tells the gateway about a server's talk, places and members."""

import asyncio
from contextlib import aclosing

import pytest

from channels.base import Address, ChannelError, Place
from channels.discord import backlog
from tests.channels import test_discord
from tests.channels.fake_inbox import FakeInbox
from tests.channels.test_discord import PICTURE, part
from tests.simulators.discord_gateway import BOT, HISTORY, SEND, VIEW
from tests.simulators.service import until

platform, discord, inbox = test_discord.platform, test_discord.discord, test_discord.inbox


def room(said, thread=None):
    return Address(said.chat, thread and thread.id, group=True)


def texts(messages):
    return [message.text for message in messages]


async def all_heard(platform):
    """Wait until the listener has every event so far. This refusal needs no store."""
    platform.deny(9, SEND)
    await platform.wait_for((await platform.slash(2, "new", {}, group=9)).chat, "permission")


async def pages(discord, to):
    return [page async for page in discord.history(to)]


async def test_chatter_says_who_spoke_to_whom_and_in_reply_to_what(platform, inbox):
    platform.nicknames |= {2: "Mum", 3: "Sam"}
    role, (mum, sam) = await platform.give_role(2, 1, "cooks"), map(platform.user_id, (2, 3))
    picture = await platform.say(3, "my cat", group=1, files=[PICTURE])
    said = await platform.say(2, "sweet", group=1, reply_to=picture)
    await platform.say(2, f"<@{sam}> feed it", group=1)
    await platform.say(2, f"I told <@{sam}>", group=1)
    reply = await inbox.overhears("sweet")
    assert (reply.post, reply.sender, reply.sender_name) == (said.id, mum, "Mum")
    assert (reply.author, reply.roles, reply.aside, reply.mentions) == ("person", [role], True, [])
    assert (reply.quoted, reply.attachments) == ("my cat", [])
    assert role not in reply.communities
    parent = reply.parent
    assert (parent.post, parent.sender, parent.sender_name) == (picture.id, sam, "Sam")
    assert (parent.text, parent.attachments[0].name) == ("my cat", "cat.png")
    assert 0 < parent.sent_at <= reply.sent_at and not parent.addressed
    opening, naming = await inbox.overhears("@Sam feed it"), await inbox.overhears("I told @Sam")
    assert (opening.aside, naming.aside, naming.mentions) == (True, False, [sam])
    assert not inbox.messages


async def test_a_command_carries_its_senders_roles_and_nickname(platform, inbox):
    platform.nicknames[2] = "Mum"
    role = await platform.give_role(2, 1, "cooks")
    await platform.slash(2, "new", {}, group=1)
    command = await inbox.heard("/new")
    assert (command.roles, command.sender_name, command.post) == ([role], "Mum", "")
    assert role not in command.communities


async def test_bots_and_webhooks_are_overheard_but_not_its_own_posts_or_notices(
    platform, discord, inbox
):
    card = {"title": "Disk full", "description": "97% used"}
    said = await platform.say(8, "", group=1, mention=True, from_bot=True, embeds=[card])
    await discord.send(room(said), part("mine"))
    await platform.say(2, "pinned a message", group=1, type=6)
    await platform.say(8, "rolled a 6", group=1, from_bot=True, type=20)
    await platform.say(9, "build passed", group=1, webhook_id="9")
    await inbox.overhears("build passed")
    assert texts(inbox.overheard) == ["Disk full\n97% used", "rolled a 6", "build passed"]
    assert {message.author for message in inbox.overheard} == {"bot"} and not inbox.messages


async def test_what_discord_hides_is_left_out_and_the_fix_is_named(platform, discord):
    platform.privileged_intents = False
    async with FakeInbox().listening(discord) as inbox:
        said = await platform.say(3, "hidden", group=1, files=[PICTURE])
        await platform.edit(said, "still hidden")
        await platform.forward(3, "hidden too", "Ada", group=1)
        await platform.say(2, "shown", group=1, mention=True)
        await inbox.heard("shown")
    assert not inbox.overheard
    assert [texts(page) for page in await pages(discord, room(said))] == [["shown"]]
    assert "Message Content Intent" in (await discord.describe(room(said))).blind


async def test_what_waits_in_a_chat_is_stored_in_one_call_and_costs_no_request(platform, inbox):
    root = await platform.say(2, "a topic", group=1)
    await platform.say(2, "first", thread=root)
    await inbox.overhears("first")
    await platform.archive(root)  # which discord.py then forgets
    platform.requests.clear()
    inbox.store_down = True
    await platform.say(3, "second", thread=root)
    await until(lambda: inbox.refusals)
    for number in range(300):
        await platform.say(3 + number, f"chatter {number}", thread=root)
    await platform.say(2, "a question", thread=root, mention=True)
    await all_heard(platform)
    inbox.store_down = False
    await until(lambda: texts(inbox.batches[-1])[-1] == "a question")
    assert texts(inbox.batches[-1]) == [*(f"chatter {n}" for n in range(300)), "a question"]
    assert [each for each in platform.requests if "GET" in each] == [
        f"GET /api/v10/channels/{root.id}"
    ]


async def test_a_flood_loses_only_its_own_oldest_chatter(platform, inbox, monkeypatch):
    monkeypatch.setattr(backlog, "MAX_OTHERS", 40)
    monkeypatch.setattr(backlog, "MAX_QUESTIONS", 40)
    inbox.store_down = True
    regretted = await platform.say(3, "regretted", group=1)
    await platform.say(3, "elsewhere", group=2)
    await until(lambda: inbox.refusals > 1)
    await platform.say(3, "elsewhere again", group=2)
    await platform.delete(regretted)
    await platform.say(2, "a question", group=1, mention=True)
    for number in range(500):
        await platform.say(3, f"chatter {number}", group=1)
    await all_heard(platform)
    inbox.store_down = False
    await inbox.overhears("chatter 499")
    assert await inbox.heard("a question") and await inbox.overhears("elsewhere again")
    assert "chatter 0" not in texts(inbox.overheard)
    assert inbox.deletions == [(room(regretted), [regretted.id])]
    assert platform.identifies == 1


async def test_a_catch_up_brings_the_chatter_in_order_with_roles_and_nicknames(platform, discord):
    platform.nicknames |= {2: "Mum", 3: "Sam"}
    role = await platform.give_role(2, 1, "cooks")
    inbox, said = FakeInbox(), await platform.say(4, "before", group=1)
    inbox.marks[f"{platform.guild_id(1)}/{said.chat}"] = said.id
    for number in range(150):
        await platform.say(3, f"chatter {number}", group=1)
    await discord.send(room(said), part("mine"))
    await platform.say(2, "missed", group=1, mention=True)
    async with inbox.listening(discord):
        await platform.say(3, "live", group=1)
        await inbox.overhears("live")
    stored = list({each.id: each for batch in inbox.batches for each in batch}.values())
    assert texts(stored)[:151] == [*(f"chatter {n}" for n in range(150)), "missed"]
    assert (stored[0].sender_name, stored[150].roles) == ("Sam", [role])
    assert sum("/members/" in each for each in platform.requests) == 2


@pytest.mark.parametrize("group", [None, 1])
async def test_an_edit_is_the_new_form_of_its_post_and_a_preview_is_none(platform, inbox, group):
    said = await platform.say(2, "at 7", group=group, mention=True)
    await platform.set_embeds(said, {"title": "A preview"})
    await platform.edit(said, f"<@{BOT['id']}> at 8")
    await platform.set_embeds(said, {"title": "Another preview"})
    await platform.edit(said, "at 7")
    await inbox.overhears("at 7")
    await until(lambda: sum(map(len, inbox.batches)) == 3)
    assert texts(inbox.overheard) == ["at 8", "at 7"]
    for edit in inbox.overheard:
        assert (edit.edited, edit.post, edit.bookmark) == (True, said.id, None)
        assert edit.id != said.id


async def test_a_bots_new_embed_is_an_edit_and_our_own_previews_are_not(platform, discord, inbox):
    said = await platform.say(8, "", group=1, from_bot=True, embeds=[{"title": "Running"}])
    mine = await discord.send(room(said), part("so far"))
    await discord.send(room(said), part("all of it"), replace=mine)
    for title in ("Testing", "Passed"):
        await platform.set_embeds(said, {"title": title})
    assert (await inbox.overhears("Passed")).edited
    assert texts(inbox.overheard) == ["Running", "Testing", "Passed"]


async def test_deletions_keep_their_place_among_the_messages(platform, inbox):
    seen, deleted = [], inbox.deleted

    async def note(address, posts):
        await deleted(address, posts)
        seen.append(texts(inbox.overheard))

    inbox.deleted, inbox.store_down = note, True
    one, two, three = [await platform.say(3, text, group=1) for text in ("one", "two", "three")]
    await platform.delete(one)
    await platform.say(3, "four", group=1)
    await platform.purge(two, three)
    await all_heard(platform)
    inbox.store_down = False
    await until(lambda: len(seen) == 2)
    assert inbox.deletions == [(room(one), [one.id]), (room(one), [two.id, three.id])]
    assert seen == [["one", "two", "three"], ["one", "two", "three", "four"]]


async def test_a_deleted_thread_or_channel_goes_whole_with_its_private_threads(platform, inbox):
    root = await platform.say(2, "a topic", group=1)
    await platform.say(2, "first", thread=root)
    secret = await platform.start_thread(2, 1, "Gifts", "a kite", private=True)
    await platform.delete_thread(root)
    await platform.delete_channel(1)
    await until(lambda: len(inbox.deletions) == 3)
    assert dict(inbox.deletions) == {room(root, root): [], room(root): [], room(secret): []}


async def test_it_has_joined_only_a_new_server_in_whose_system_channel_it_may_post(
    platform, discord
):
    await platform.add_bot(1)
    async with FakeInbox().listening(discord) as inbox:
        await platform.outage(1)
        await platform.add_bot(2, system_channel=False)
        await platform.add_bot(3, denied=SEND)
        await platform.add_bot(4)
        await until(lambda: inbox.joins)
    assert [to for _, to in inbox.joins] == [Address(platform.channel_id(4), group=True)]


async def test_an_answer_is_linked_without_a_ping_and_outlives_its_link(platform, discord):
    said, gone = await platform.say(2, "why?", group=1), await platform.say(2, "oops", group=1)
    await platform.delete(gone)
    await discord.send(room(said), part("linked", reply_to=said.id, key="1"))
    await discord.send(room(said), part("deleted", reply_to=gone.id, key="2"))
    platform.deny(1, HISTORY)
    await discord.send(room(said), part("no history", reply_to=said.id, key="3"))
    posts = [(post.text, post.reply_to, post.pings) for post in platform.posts[said.chat]]
    assert posts == [("linked", said.id, []), ("deleted", None, []), ("no history", None, [])]


async def test_a_mention_pings_one_person_and_breaks_no_markup(platform, discord):
    said, mum = await platform.say(2, "remind me", group=1), platform.user_id(2)
    text = f"tell @everyone and <@{platform.user_id(3)}>"
    await discord.send(room(said), part(text, mention=(mum, "Mum")))
    await discord.send(room(said), part("# Plan", mention=(mum, "Mum")))
    first, second = platform.posts[said.chat]
    assert (first.text, first.pings) == (f"<@{mum}> {text}", [mum])
    assert second.text == f"<@{mum}>\n# Plan"
    assert not any("PATCH" in each for each in platform.requests)


async def test_a_channel_a_forum_post_and_a_private_thread_are_described(platform, discord):
    said, server = await platform.say(2, "hello", group=1), platform.guild_id(1)
    post = await platform.start_thread(2, 1, "Login fails", "since noon")
    platform.set_topic(1, "Family news")
    secret = await platform.start_thread(2, 1, "Gifts", "a kite", private=True)
    places = [room(said), room(post, post), room(secret)]
    assert await asyncio.gather(*map(discord.describe, places)) == [
        Place("general", "Family news", "", "group1", [server]),
        Place("help", "", "Login fails", "group1", [server]),
        Place("general", "Family news", "Gifts", "group1", [server, said.chat]),
    ]


@pytest.mark.parametrize("replies", [3, 99, 230])
async def test_a_threads_history_comes_newest_page_first_and_ends_with_its_starter(
    platform, discord, replies
):
    root = await platform.say(2, "a topic", group=1, files=[PICTURE])
    for number in range(replies):
        await platform.say(3, f"reply {number}", thread=root)
    found = await pages(discord, room(root, root))
    starter, *rest = [message for page in reversed(found) for message in page]
    assert texts(rest) == [f"reply {number}" for number in range(replies)]
    assert (starter.text, starter.post, starter.address) == ("a topic", root.id, room(root, root))
    assert starter.attachments[0].ref.startswith(f"{root.chat} {root.id} ")


async def test_history_fetches_only_the_pages_taken_and_few_members(platform, discord):
    for number in range(250):
        said = await platform.say(number, "chatter", group=1)
    async with aclosing(discord.history(room(said))) as history:
        assert (await anext(history))[-1].post == said.id
    assert sum(each.endswith("/messages") for each in platform.requests) == 1
    assert sum("/members/" in each for each in platform.requests) == 10


async def test_history_tells_its_own_posts_and_questions_from_chatter(platform, discord):
    platform.nicknames[2] = "Mum"
    said = await platform.say(2, f"see <#{platform.channel_id(1)}>", group=1)
    await platform.say(2, f"{platform.role_mention(1)} by role", group=1)
    await discord.send(room(said), part("mine"))
    await platform.say(2, "why?", group=1, reply_to=platform.posts[said.chat][0])
    (page,) = await pages(discord, room(said))
    assert [(each.text, each.author, each.addressed) for each in page] == [
        ("see #general", "person", False),
        ("by role", "person", True),
        ("mine", "self", False),
        ("why?", "person", True),
    ]
    assert (page[0].sender_name, page[3].parent.author, page[3].aside) == ("Mum", "self", False)


async def test_history_leaves_out_a_persons_words_that_it_only_repeated(platform, discord, inbox):
    said = await platform.slash(2, "ask", {"text": "my question"}, group=1)
    await platform.wait_for(said.chat, "my question")
    assert not any(await pages(discord, room(said)))


async def test_a_forum_post_has_its_opening_and_a_thread_outlives_its_starter(platform, discord):
    post = await platform.start_thread(2, 1, "Login fails", "since noon")
    root = await platform.say(2, "a topic", group=1)
    for thread in (post, root):
        await platform.say(3, "same here", thread=thread)
    await platform.delete(root)
    ((opening, reply),) = await pages(discord, room(post, post))
    assert (opening.text, opening.post, reply.text) == ("since noon", post.id, "same here")
    assert [texts(page) for page in await pages(discord, room(root, root))] == [["same here"]]


@pytest.mark.parametrize("permission", [VIEW, HISTORY])
async def test_only_a_member_whom_the_channel_lets_in_can_read(platform, discord, permission):
    for user in (0, 2, 3, 4, 5):
        said = await platform.say(user, "hello", group=1)
    await platform.say(2, "first", thread=said)

    async def readers(to):
        return [user for user in range(7) if await discord.can_read(to, platform.user_id(user))]

    assert await readers(room(said)) == [0, 2, 3, 4, 5]
    for user in (3, 4, 5):
        staff = await platform.give_role(user, 1, "staff")
    platform.overwrite(1, platform.user_id(4), deny=permission)
    platform.overwrite(1, staff, allow=permission)
    platform.overwrite(1, await platform.give_role(3, 1, "muted"), deny=permission)
    platform.overwrite(1, platform.guild_id(1), deny=permission)
    await platform.leave(5, 1)
    assert await readers(room(said)) == await readers(room(said, said)) == [0, 3]


async def test_a_private_thread_is_read_only_by_its_members_who_see_its_channel(platform, discord):
    await platform.say(3, "hello", group=1)
    secret = room(await platform.start_thread(2, 1, "Gifts", "a kite", private=True))
    assert await discord.can_read(secret, platform.user_id(2))
    assert not await discord.can_read(secret, platform.user_id(3))
    platform.overwrite(1, platform.user_id(2), deny=VIEW)
    assert not await discord.can_read(secret, platform.user_id(2))


async def test_a_question_that_discord_refuses_raises(platform, discord):
    said = await platform.say(2, "hello", group=1)
    platform.deny(1, VIEW)
    with pytest.raises(ChannelError):
        await discord.can_read(room(said), platform.user_id(2))


async def test_it_opens_a_direct_chat_with_someone_who_never_wrote_to_it(platform, discord):
    chat = await discord.direct_chat(platform.user_id(2))
    await discord.send(Address(chat), part("for you"))
    assert platform.transcript((await platform.say(2, "thanks")).chat) == "for you"
