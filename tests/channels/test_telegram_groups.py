"""A Telegram group's talk, members and posts, as the gateway gets and sends them."""

import pytest

from channels.base import Address, ChannelError, ChatGone, Part, Place
from tests.channels.fake_inbox import FakeInbox
from tests.channels.test_telegram import PHOTO, channel, opened, telegram, webhook
from tests.simulators.service import until
from tests.simulators.telegram_api import BOT

__all__ = ["channel", "telegram"]


@pytest.fixture
async def inbox(channel):
    async with FakeInbox().listening(channel) as inbox:
        yield inbox


async def test_a_poll_reaches_the_inbox_in_one_call_and_in_order(telegram, channel):
    said = [
        await telegram.say(3, "lunch?", group=1),
        await telegram.say(2, "where?", group=1, mention=True),
        await telegram.say(4, "hi"),
        await telegram.say(3, "/new@other_bot", group=1),
    ]
    async with FakeInbox().listening(channel) as inbox:
        await until(lambda: not telegram.pending)
    (batch,) = inbox.batches
    assert [(message.text, message.addressed) for message in batch] == [
        ("lunch?", False),
        ("where?", True),
        ("hi", True),
        ("/new@other_bot", False),
    ]
    assert [message.post for message in batch] == [each.id for each in said]
    assert not any(message.album for message in batch)


async def test_bots_channels_and_anonymous_admins_are_heard_but_ask_nothing(telegram, inbox):
    await telegram.say(3, "disk full", group=1, mention=True, from_bot=True)
    await telegram.post_in_channel("/new", group=1)
    admin = await telegram.say_anonymously("@sim_bot hello", group=1)
    await inbox.overhears("hello")
    assert [(m.text, m.author, m.sender, m.sender_name) for m in inbox.overheard] == [
        ("disk full", "bot", telegram.user_id(3), "User 3"),
        ("/new", "bot", "-1002000000001", "C1"),
        ("hello", "bot", admin.chat, "G1"),
    ]
    assert not inbox.messages


async def test_a_reply_names_its_parent_and_only_a_question_takes_its_files(telegram, inbox):
    cat = await telegram.say(3, "my cat", group=1, files=[PHOTO])
    await telegram.say(4, "cute", thread=cat)
    await telegram.say(2, "what breed?", thread=cat, mention=True)
    question, remark = await inbox.heard("what breed?"), await inbox.overhears("cute")
    assert (len(question.attachments), len(remark.attachments), remark.aside) == (1, 0, True)
    parent, original = remark.parent, inbox.overheard[0]
    assert parent == question.parent
    for field in ("id", "post", "sender", "sender_name", "sent_at", "text", "attachments"):
        assert getattr(parent, field) == getattr(original, field)


@pytest.mark.parametrize("basic", [False, True], ids=["supergroup", "basic group"])
async def test_a_reply_to_the_bot_names_the_post_as_send_did(telegram, channel, inbox, basic):
    if basic:
        telegram.make_basic_group(1)
    await telegram.say(2, "hi", group=1, mention=True)
    question = await inbox.heard("hi")
    post = await channel.send(question.address, Part("hello", "hello", reply_to=question.post))
    await telegram.say(2, "why?", thread=telegram.posts[question.address.chat][0])
    reply = await inbox.heard("why?")
    assert (reply.parent.post, reply.parent.author, reply.aside) == (post, "self", False)
    assert reply.parent.address == reply.address == question.address


async def test_whom_a_message_names_is_known(telegram, inbox):
    ada = {"type": "text_mention", "offset": 4, "length": 3, "user": {"id": 42}}
    await telegram.say(2, "@user3 look", group=1)
    await telegram.send_raw(2, {"text": "ask Ada", "entities": [ada]}, group=1)
    await telegram.send_rich(2, {"type": "paragraph", "text": ada | {"text": "Ada"}}, group=1)
    await inbox.overhears("Ada")
    assert [(m.aside, [*m.mentions]) for m in inbox.overheard] == [
        (True, []),
        (False, ["42"]),
        (False, ["42"]),
    ]


async def test_a_topics_messages_carry_its_current_name(telegram, channel):
    topic = await telegram.open_topic(2, "Trips", group=1)
    telegram.pending.clear()  # it was opened before the bot came
    async with FakeInbox().listening(channel) as inbox:
        await telegram.say(3, "two", thread=await telegram.say(2, "one", thread=topic))
        await telegram.rename_topic(2, topic, "Rome")
        await telegram.say(2, "three", thread=topic)
        await inbox.overhears("three")
    assert [message.thread_title for message in inbox.overheard] == ["Trips", "Trips", "Rome"]
    assert [bool(message.parent) for message in inbox.overheard] == [False, True, False]


async def test_a_chain_of_replies_beside_a_channels_comments_is_no_thread(telegram, channel, inbox):
    await telegram.post_in_channel("News", group=1)
    said = await telegram.say(2, "hi", group=1, mention=True)
    await channel.send(Address(said.chat, group=True), Part("hello", "hello", reply_to=said.id))
    await telegram.say(2, "why?", thread=telegram.posts[said.chat][0])
    assert (await inbox.heard("why?")).address.thread is None


@pytest.mark.parametrize("group", [None, 1], ids=["direct", "group"])
async def test_an_edit_names_its_post_and_asks_nothing(telegram, inbox, group):
    said = await telegram.say(2, "at 7", group=group, mention=True)
    for hour in (8, 9):
        await telegram.edit(said, f"@sim_bot at {hour}")
    await inbox.overhears("at 9")
    assert [(m.text, m.edited, m.post) for m in inbox.overheard] == [
        ("at 8", True, said.id),
        ("at 9", True, said.id),
    ]
    assert inbox.texts == ["at 7"]


async def test_reactions_and_a_live_locations_moves_are_no_edits(telegram, channel):
    earlier = await telegram.say(2, "from before the start")
    telegram.pending.clear()
    async with FakeInbox().listening(channel) as inbox:
        said = await telegram.say(2, "at 7")
        await telegram.edit(said, "at 8")
        await telegram.react(said)
        await telegram.react(earlier)
        point = {"latitude": 1, "longitude": 2, "live_period": 900}
        await telegram.move(await telegram.send_raw(2, {"location": point}), 3)
        await until(lambda: not telegram.pending)
    assert [m.text for batch in inbox.batches for m in batch if m.edited] == ["at 8"]


async def test_an_edit_that_could_not_be_stored_comes_again_by_webhook(telegram):
    async with opened(telegram.url, **webhook()) as hook, FakeInbox().listening(hook) as inbox:
        said = await telegram.say(2, "at 7", group=1)
        await inbox.overhears("at 7")
        inbox.store_down = True
        await telegram.edit(said, "at 8")
        await until(lambda: inbox.refusals)
        inbox.store_down = False
        assert (await inbox.overhears("at 8")).edited


async def test_the_bot_joins_once_and_not_again_when_promoted(telegram, inbox):
    added = await telegram.add_bot(2, 1)
    await telegram.redeliver(added)
    await telegram.set_status(1, "administrator")
    await telegram.send_raw(2, {"new_chat_members": [{"id": 42}]}, group=1)
    telegram.make_basic_group(2)
    founded = await telegram.send_raw(2, {"group_chat_created": True}, group=2)
    await telegram.upgrade(2, 2)
    await until(lambda: not telegram.pending)
    assert [to for _, to in inbox.joins] == [Address(s.chat, group=True) for s in (added, founded)]


async def test_whoever_leaves_is_reported_with_or_without_a_notice(telegram, inbox):
    await telegram.leave(2, 1)
    said = await telegram.send_raw(4, {"left_chat_member": {"id": 42}}, group=1)
    await telegram.send_raw(4, {"left_chat_member": BOT}, group=2)
    await until(lambda: not telegram.pending)
    await telegram.set_status(1, "administrator")
    await telegram.leave(3, 1, quietly=True)
    await until(lambda: not telegram.pending)
    users = [telegram.user_id(2), "42", telegram.user_id(3)]
    assert inbox.departures == [(Address(said.chat, group=True), user) for user in users]


@pytest.mark.parametrize("place", ["group", "topic", "comments"])
async def test_an_answer_is_linked_and_stays_in_place_without_its_question(
    telegram, channel, inbox, place
):
    root = None
    if place == "topic":
        root = await telegram.open_topic(3, "Trips", group=1)
    elif place == "comments":
        root = await telegram.post_in_channel("News", group=1)
    said = await telegram.say(2, "true?", group=1, thread=root, mention=True)
    question = await inbox.heard("true?")
    answer = Part("yes", "yes", reply_to=question.post)
    await channel.send(question.address, answer)
    await telegram.delete(said)
    await channel.send(question.address, answer)
    linked, late = telegram.posts[said.chat]
    assert (linked.reply_to, late.thread) == (said.id, root and root.id)
    assert not telegram.violations


async def test_a_post_of_a_basic_group_is_not_confused_with_its_supergroups(
    telegram, channel, inbox
):
    telegram.make_basic_group(1)
    await telegram.say(2, "old", group=1, mention=True)
    question = await inbox.heard("old")
    new = await telegram.upgrade(2, 1)
    for to in (question.address, Address(new, group=True)):
        await channel.send(to, Part("yes", "yes", reply_to=question.post))
    assert [post.reply_to for post in telegram.posts[new]] == [None, None]
    assert question.post != "1"  # the number of the supergroup's first message too


@pytest.mark.parametrize("name", ["Ada", "<b>@user3 & co", " "])
async def test_a_mention_notifies_that_person_alone(telegram, channel, name):
    to = Address((await telegram.say(2, "hi", group=1)).chat, group=True)
    await channel.send(to, Part("tea", "tea", mention=(telegram.user_id(2), name)))
    (post,) = telegram.posts[to.chat]
    assert post.pings == [telegram.user_id(2)] and post.text.endswith(" tea")
    assert not telegram.violations


async def test_a_group_is_described_with_what_hides_its_talk(telegram, channel):
    topic = await telegram.open_topic(2, "Trips", group=1)
    to = Address(topic.chat, topic.id, group=True)
    telegram.set_description(1, "The family")
    assert await channel.describe(to) == Place("G1", "The family")
    telegram.privacy_mode = True
    assert "/setprivacy" in (await channel.describe(to)).blind
    await telegram.set_status(1, "administrator")
    assert not (await channel.describe(to)).blind


async def test_only_an_admin_is_sure_to_learn_who_can_read_a_group(telegram, channel):
    to, user = Address((await telegram.say(2, "hi", group=1)).chat, group=True), telegram.user_id(2)
    assert await channel.can_read(to, user) is True
    telegram.hides_members = True
    assert await channel.can_read(to, user) is None
    await telegram.set_status(1, "administrator")
    assert await channel.can_read(to, user) is True
    await telegram.leave(2, 1)
    assert await channel.can_read(to, user) is False
    with pytest.raises(ChannelError):
        await channel.can_read(to, "1")
    await telegram.set_status(1, "left")
    with pytest.raises(ChatGone):
        await channel.can_read(to, user)
