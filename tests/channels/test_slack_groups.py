"""What the Slack adapter tells the gateway about a channel, and what it can be asked."""

import asyncio
from dataclasses import replace

import pytest

from channels.base import Address, Button, ChannelError, Place, PostGone, TryAgain
from tests.channels import test_slack
from tests.channels.fake_inbox import FakeInbox
from tests.channels.test_slack import FILE, everything, in_both_modes, missed, part
from tests.simulators.service import until
from tests.simulators.slack_socket import BOT_USER, TEAM

platform, slack, inbox = test_slack.platform, test_slack.slack, test_slack.inbox


def channel(said):
    return Address(said.chat, group=True)


def thread(root):
    return Address(root.chat, root.id, group=True)


def in_order(inbox):
    """A list that gets each message's text as it is stored."""
    texts, accept = [], inbox.accept

    async def noting(message):
        accepted = await accept(message)
        texts.append(message.text)
        return accepted

    inbox.accept = noting
    return texts


async def all_acknowledged(platform):
    await until(lambda: not platform.unacked)


@in_both_modes
async def test_only_a_mention_is_addressed_and_it_opens_a_thread(platform, slack, inbox):
    chatter = await platform.say(3, "1 < 2", group=1, files=[FILE])
    said = await platform.say(2, "a question", group=1, mention=True)
    question, heard = await inbox.heard("a question"), await inbox.overhears("1 < 2")
    assert (question.address, question.post) == (thread(said), said.id)
    assert (heard.address, heard.post, heard.author) == (channel(chatter), chatter.id, "person")
    assert (heard.sender_name, heard.communities) == ("User3", [TEAM, said.chat])
    assert [file.name for file in heard.attachments] == [FILE.name]
    await slack.send(question.address, part("an answer"))
    await platform.say(8, "!new", thread=said, mention=True, from_bot=True)
    await all_acknowledged(platform)
    assert everything(inbox) == ["a question", "1 < 2", "!new"]


async def test_a_reply_without_a_mention_is_complete_enough_to_be_answered(platform, inbox):
    root, other = await platform.say(2, "!new", group=1), platform.user_id(3)
    for text in ["!new", f"<@{other}> an aside", f"ask <@{other}>"]:
        await platform.say(2, text, thread=root)
    aside, about = await inbox.overhears("@User3 an aside"), await inbox.overhears("ask @User3")
    assert (aside.aside, about.aside, about.mentions) == (True, False, [other])
    assert (await inbox.overhears("/new")).address == thread(root)
    assert (await inbox.overhears("!new")).address == channel(root)
    assert not inbox.messages


async def test_an_incoming_webhooks_post_has_a_sender_and_a_name(platform, inbox):
    post = {"subtype": "bot_message", "bot_id": "B1", "username": "CI", "text": "red"}
    platform._add(chat := platform.chat_id(2, 1), post, None)
    platform._emit(chat, post)
    heard = await inbox.overhears("red")
    assert (heard.author, heard.sender, heard.sender_name) == ("bot", "B1", "CI")


async def test_chatter_advances_a_bookmark_and_starts_none(platform, inbox):
    root = await platform.say(2, "chatter", group=1)
    await platform.say(2, "a reply", thread=root)
    await all_acknowledged(platform)
    assert not inbox.marks
    await platform.say(2, "a question", thread=root, mention=True)
    last = await platform.say(3, "more", thread=root)
    await all_acknowledged(platform)
    assert list(inbox.marks.values()) == [last.id]


async def test_a_flood_shares_writes_and_look_ups_and_stands_before_the_mention(platform, inbox):
    stored, texts = in_order(inbox), [f"chatter {number}" for number in range(300)]
    for number, text in enumerate(texts):
        await platform.say(2 + number % 3, text, group=1)
    said = await platform.say(2, "a question", group=1, mention=True)
    await platform.say(2, "a follow-up", thread=said)
    await inbox.overhears("a follow-up")
    assert stored == [*texts, "a question", "a follow-up"]
    assert max(map(len, inbox.batches)) > 10
    assert platform.calls["users.info"] == 3 and not platform.calls["conversations.history"]


async def test_chatter_that_waits_holds_up_no_other_chat_and_is_not_acknowledged(platform, inbox):
    accept, free = inbox.accept, asyncio.Event()

    async def slow_for_chatter(message):
        if not message.addressed:
            await free.wait()
        return await accept(message)

    inbox.accept = slow_for_chatter
    for text in ["one", "two"]:
        await platform.say(2, text, group=1)
    await platform.say(2, "a question", group=2, mention=True)
    await inbox.heard("a question")
    await until(lambda: platform.unacked == 2)
    free.set()
    await all_acknowledged(platform)
    assert everything(inbox) == ["a question", "one", "two"]


@pytest.mark.parametrize("error", ["internal_error", "slow"])
async def test_a_failing_look_up_holds_up_no_chatter_and_is_not_repeated(platform, inbox, error):
    platform.left_out, platform.broken = ("team",), {"users.info": error}
    for text in ["one", "two", "three"]:
        await platform.say(2, text, group=1)
        await inbox.overhears(text)
    assert platform.failures["users.info"] == 1
    platform.broken.clear()


async def test_a_crowd_leaves_look_ups_for_someone_who_asks(platform, inbox):
    for user in range(100, 220):
        await platform.say(user, "hello", group=1)
    await platform.say(2, "a question", group=1, mention=True)
    assert (await inbox.heard("a question")).sender_name == "User2"
    assert platform.calls["users.info"] < 100


async def test_a_gap_that_cannot_be_read_is_not_tried_for_each_reply(platform, slack):
    inbox, root = await missed(platform, slack, group=1)
    platform.broken = {"conversations.replies": "missing_scope"}
    async with inbox.listening(slack):
        for text in "abcdef":
            await platform.say(3, text, thread=root)
            await inbox.overhears(text)
    assert platform.failures["conversations.replies"] <= 3
    assert list(inbox.marks.values()) == [root.id]


@pytest.mark.parametrize("group", [None, 1])
async def test_an_edit_is_the_same_post_and_calls_nobody(platform, inbox, group):
    said = await platform.say(2, "at 7", group=group, mention=True)
    await platform.edit(said, f"<@{BOT_USER}> at 8")
    await platform.edit(said, f"<@{BOT_USER}> at 9")
    await inbox.overhears("at 9")
    first = await inbox.heard("at 7")
    assert everything(inbox) == ["at 7", "at 8", "at 9"]
    for edit in inbox.overheard:
        assert (edit.edited, edit.post, edit.address) == (True, said.id, first.address)
        assert not edit.bookmark


async def test_a_missed_question_is_answered_though_its_edit_came_first(platform, slack):
    inbox, _ = await missed(platform, slack)
    said = await platform.say(2, "at 7")
    platform.broken = {"conversations.history": "slow"}
    async with inbox.listening(slack):
        await platform.edit(said, "at 8")
        await inbox.overhears("at 8")
        platform.broken.clear()
        assert (await inbox.heard("at 8")).post == said.id


@pytest.mark.parametrize("from_bot", [False, True])
async def test_a_preview_a_reply_and_the_bots_own_edit_are_no_edits(
    platform, slack, inbox, from_bot
):
    said = await platform.say(2, "https://example.org", group=1, from_bot=from_bot)
    await platform.unfurl(said, "https://example.org", "Example")
    old = platform._messages[said.chat, said.id]
    platform._replace(said.chat, old, old | {"reply_count": 1})
    post = await slack.send(thread(said), part("so far"))
    await slack.send(thread(said), part("all of it"), replace=post)
    await all_acknowledged(platform)
    assert everything(inbox) == ["https://example.org"]


async def test_deletions_are_reported_and_a_repeat_brings_nothing_back(platform, inbox):
    lone, root = [await platform.say(2, text, group=1) for text in ["lone", "root"]]
    reply = await platform.say(3, "reply", thread=root)
    for said in (lone, root, reply, await platform.say(2, "in a DM")):
        await platform.delete(said)
    await all_acknowledged(platform)
    where = [(channel(lone), [lone.id]), (thread(root), [root.id]), (thread(root), [reply.id])]
    assert inbox.deletions == where
    inbox.overheard.clear()
    await platform.redeliver(lone)
    await all_acknowledged(platform)
    assert not inbox.overheard


@pytest.mark.parametrize(
    "unsubscribed",
    [set(), {"member_joined_channel", "member_left_channel"}, {"channel_join", "channel_leave"}],
    ids=["both", "notices", "events"],
)
async def test_it_hears_that_it_was_added_and_that_someone_left(platform, inbox, unsubscribed):
    platform.unsubscribed = unsubscribed
    here = Address(await platform.invite_bot(1), group=True)
    await platform.leave(2, 1)
    await all_acknowledged(platform)
    assert [address for _, address in inbox.joins] == [here]
    assert set(inbox.departures) == {(here, platform.user_id(2))}
    assert not everything(inbox)


async def test_a_slash_command_says_whom_it_names(platform, inbox):
    inbox.commands |= {"mute": "", "leave": ""}
    other = platform.user_id(3)
    await platform.slash(2, "/miniclaw", f"mute <@{other}>", group=1)
    assert (await inbox.heard(f"/mute @{other}")).mentions == [other]
    said = await platform.slash(2, "/miniclaw", "leave", group=1)
    await platform.wait_for(said.chat, "Send `!leave` in the thread")


@pytest.mark.parametrize("has_replies", [False, True])
async def test_a_whisper_goes_where_its_one_reader_sees_it(platform, slack, has_replies):
    root = await platform.say(2, "!cost", group=1, mention=True)
    if has_replies:
        await platform.say(3, "a reply", thread=root)
    to = replace(thread(root), only_for=platform.user_id(2))
    await slack.typing(thread(root))
    id = await slack.send(to, part("$1", buttons=[Button("More", "more")], key="turn"))
    await until(lambda: not platform.statuses)
    with pytest.raises(PostGone):
        await slack.send(to, part("$2"), replace=id)
    with pytest.raises(ChannelError, match="only one person"):
        await slack.send_file(to, "export.json", b"{}")
    await slack.delete(to, id)
    (post,) = platform.posts[root.chat]
    assert (post.text, post.only_for, list(post.buttons)) == ("$1", to.only_for, ["More"])
    assert post.thread == (root.id if has_replies else None)


@pytest.mark.parametrize(("text", "gap"), [("Yes", " "), ("> Yes", "\n")])
async def test_a_post_can_notify_one_person(platform, slack, text, gap):
    root, user = await platform.say(2, "hello", group=1), platform.user_id(2)
    await slack.send(thread(root), part(text, mention=(user, "<!here>"), reply_to=root.id))
    (post,) = platform.posts[root.chat]
    assert (post.text, post.pings) == (f"<@{user}>{gap}{text}", [user])


@pytest.mark.parametrize(("topic", "shown"), [("Q&amp;A", "Q&A"), ("", "Plans")])
async def test_a_channel_is_described(platform, slack, topic, shown):
    said = await platform.say(2, "hello", group=1)
    platform.about[said.chat] = {"topic": {"value": topic}, "purpose": {"value": "Plans"}}
    place = Place("group-1", shown, community="Sim", within=[TEAM])
    assert await slack.describe(thread(said)) == place


async def test_a_channels_history_comes_newest_page_first_and_only_as_asked(platform, slack):
    platform.offline_window = 0
    for number in range(150):
        said = await platform.say(2, str(number), group=1)
    await platform.say(3, "in a thread", thread=said)
    await platform.leave(4, 1)
    asked = await platform.say(3, "a question", group=1, mention=True)
    await slack.send(channel(said), part("a reminder"))
    pages = slack.history(channel(said))
    *_, chatter, question, own = newest = await anext(pages)
    assert platform.calls["conversations.history"] == 1
    (older,) = [page async for page in pages]
    assert [m.text for m in older + newest] == [*map(str, range(150)), question.text, "a reminder"]
    assert (chatter.address, chatter.addressed) == (channel(said), False)
    assert (question.address, question.addressed) == (thread(asked), True)
    assert (question.sender_name, own.author, own.addressed) == ("User3", "self", False)


async def test_a_long_threads_history_ends_with_the_page_that_opens_it(platform, slack):
    platform.offline_window = 0
    root = await platform.say(2, "root", group=1, files=[FILE])
    for number in range(1100):
        await platform.say(3, str(number), thread=root)
    pages = [page async for page in slack.history(thread(root))]
    messages = [message for page in reversed(pages) for message in page]
    assert [message.text for message in messages] == ["root", *map(str, range(1100))]
    assert {message.address for message in messages} == {thread(root)}
    assert await slack.download(messages[0].attachments[0], 100) == FILE.data


async def test_a_post_reads_the_same_live_and_in_the_history(platform, slack):
    async with FakeInbox().listening(slack) as inbox:
        said = await platform.say(2, f"ask <@{platform.user_id(3)}>", group=1)
        live = await inbox.overhears("ask @User3")
    assert [page async for page in slack.history(channel(said))] == [[live]]


async def test_reading_back_stops_before_slack_asks_for_a_pause(platform, slack):
    platform.flood_limits = True
    said = await platform.say(2, "hello", group=1)
    with pytest.raises(TryAgain):
        for _ in range(60):
            assert [page async for page in slack.history(channel(said))]
    assert not platform.throttled


async def test_only_a_member_can_read_and_a_failed_question_is_no_answer(platform, slack):
    here = channel(await platform.say(2, "hello", group=1))
    platform.members[here.chat] |= set(range(3, 1200))
    await platform.leave(2, 1)
    assert await slack.can_read(here, platform.user_id(1199)) is True
    assert await slack.can_read(here, platform.user_id(2)) is False
    platform.broken = {"conversations.members": "internal_error"}
    with pytest.raises(ChannelError):
        await slack.can_read(here, platform.user_id(3))


async def test_a_direct_chat_is_opened_or_without_the_scope_found(platform, slack):
    assert await slack.direct_chat(platform.user_id(2)) == platform.chat_id(2)
    platform.broken = {"conversations.open": "missing_scope"}
    assert await slack.direct_chat(platform.user_id(2)) == platform.chat_id(2)
    with pytest.raises(ChannelError, match="reinstall"):
        await slack.direct_chat(platform.user_id(3))
