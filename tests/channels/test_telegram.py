import asyncio
import logging
import traceback
from contextlib import asynccontextmanager

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer, unused_port

from channels.base import (
    Address,
    Button,
    ChannelError,
    ChatGone,
    Part,
    TryAgain,
)
from channels.telegram.adapter import Telegram
from gateway.config.settings import Settings
from tests.simulators import telegram_api
from tests.simulators.chat import File
from tests.simulators.service import until
from tests.simulators.telegram_api import TOKEN

HELLO = Part("<b>hello</b>", "hello")
PHOTO = File("a.jpg", "image/jpeg", b"whole picture")


class Inbox:
    def __init__(self):
        self.commands = {"new": "Start afresh", "not-valid": "Telegram takes no hyphen"}
        self.messages = []
        self.up = False
        self.writable = asyncio.Event()
        self.writable.set()
        self.faults = {}
        self.moves = []

    async def moved(self, old, new):
        await asyncio.sleep(0.01)  # a write to the store
        self.moves.append((old, new, len(self.messages)))

    async def accept_all(self, messages):
        await asyncio.gather(*(self.accept(message) for message in messages if message.addressed))

    async def left(self, address, user):
        pass

    def translations(self, text):
        return {}

    async def accept(self, message):
        if fault := self.faults.pop(message.text, None):
            raise fault
        self.messages.append(message)
        await self.writable.wait()

    def connected(self, up=True):
        self.up = up

    async def heard(self, count):
        await until(lambda: len(self.messages) >= count, what=f"{count} messages")
        return self.messages


def channel_for(url, **settings):
    settings = {"telegram_bot_token": TOKEN, "telegram_api_url": url} | settings
    return Telegram(Settings(**settings))


@asynccontextmanager
async def opened(url, **settings):
    channel = channel_for(url, **settings)
    await channel.open()
    try:
        yield channel
    finally:
        await channel.close()


@asynccontextmanager
async def listening(channel):
    inbox = Inbox()
    task = asyncio.create_task(channel.listen(inbox))
    try:
        await until(lambda: inbox.up)
        yield inbox
    finally:
        task.cancel()
        await asyncio.wait([task])


def webhook():
    port = unused_port()
    return {"telegram_webhook_url": f"http://127.0.0.1:{port}/hook", "telegram_webhook_port": port}


@pytest.fixture
async def telegram():
    async with telegram_api.Telegram(flood_limits=False) as service:
        yield service
        assert not service.unsupported


@pytest.fixture
async def channel(telegram):
    async with opened(telegram.url) as channel:
        yield channel


@pytest.fixture
async def inbox(channel):
    async with listening(channel) as inbox:
        yield inbox


async def test_typing_shows_and_the_menu_lists_the_valid_commands(telegram, channel, inbox):
    said = await telegram.say(2, "hi")
    await channel.typing(Address(said.chat))
    assert telegram.actions[said.chat]
    await until(lambda: telegram.commands)
    assert [*telegram.commands.values()] == [[{"command": "new", "description": "Start afresh"}]]
    assert not telegram.violations


async def test_a_command_a_mention_and_a_reply_address_the_bot(telegram, channel, inbox):
    chatter = await telegram.say(2, "chatter with @sim_bot_two", group=1)
    await channel.send(Address(chatter.chat, group=True), HELLO)
    await telegram.say(3, "a bot", group=1, mention=True, from_bot=True)
    await telegram.say(2, "/new@other_bot", group=1)
    await telegram.say(2, "/resume 2", group=1, mention=True)
    await telegram.say(2, "😀 @Sim_Bot look", group=1)
    await telegram.say(2, "why?", thread=telegram.posts[chatter.chat][0])
    await telegram.say(2, "/start")
    heard = await inbox.heard(4)
    assert [message.text for message in heard] == ["/resume 2", "😀 look", "why?", "/start"]
    assert (heard[2].quoted, heard[2].communities) == ("hello", (chatter.chat,))
    assert heard[2].address == Address(chatter.chat, None, group=True)


async def test_answers_and_files_stay_in_their_topic(telegram, channel, inbox):
    topic = await telegram.open_topic(2, "Trips", group=1)
    await telegram.say(2, "where to?", thread=topic, mention=True)
    (message,) = await inbox.heard(1)
    await channel.send(message.address, HELLO)
    await channel.send_file(message.address, "行程 plan.txt", b"Rome")
    posts = telegram.posts[topic.chat]
    assert [post.thread for post in posts] == [topic.id, topic.id]
    assert posts[1].files == [File("行程 plan.txt", "text/plain", b"Rome")]


async def test_an_album_in_a_group_arrives_whole(telegram, channel, inbox):
    await telegram.say(3, "not for the bot", group=1, files=[PHOTO, PHOTO])
    voice = File("v.ogg", "audio/ogg", b"sound")
    await telegram.say(2, "these", group=1, mention=True, files=[PHOTO, voice])
    first, second = await inbox.heard(2)
    assert (first.text, first.album, second.attachments[0].voice) == ("these", True, True)
    assert await channel.download(first.attachments[0], 100) == PHOTO.data
    with pytest.raises(ChannelError, match="larger"):
        await channel.download(first.attachments[0], 5)


async def test_a_reply_brings_the_picture_that_it_asks_about(telegram, inbox):
    picture = await telegram.say(3, "my cat", group=1, files=[PHOTO])
    await telegram.say(2, "what breed?", thread=picture, mention=True)
    (message,) = await inbox.heard(1)
    assert (message.quoted, message.attachments[0].media_type) == ("my cat", "image/jpeg")


async def test_video_messages_are_named_and_hidden_addresses_shown(telegram, inbox):
    await telegram.send_raw(2, {"video_note": {"file_id": "x"}})
    link = {"type": "text_link", "offset": 4, "length": 4, "url": "https://a.com"}
    (await telegram.say(2, "see this now")).event["message"]["entities"] = [link]
    video, linked = await inbox.heard(2)
    assert (video.unreadable, linked.text) == ("a video message", "see this (https://a.com) now")


async def test_a_rich_message_is_read_with_its_structure_links_and_pictures(telegram, inbox):
    def paragraph(*text):
        return {"type": "paragraph", "text": list(text)}

    link = {"type": "url", "text": {"type": "bold", "text": "the map"}, "url": "https://a.com"}
    done = {"label": "1.", "blocks": [paragraph("Pack")], "has_checkbox": True, "is_checked": True}
    inner = {"type": "list", "items": [{"label": "•", "blocks": [paragraph("Tickets")]}]}
    cells = [
        [{"text": "Day"}, {}, {"text": "Cost"}],
        [{"text": "Mon", "colspan": 2}, {"text": "5"}],
    ]
    await telegram.send_rich(
        2,
        {"type": "heading", "text": "Trip", "size": 2},
        paragraph("See ", link, {"type": "custom_emoji", "alternative_text": "🙂"}),
        {"type": "list", "items": [done, {"label": "2.", "blocks": [paragraph("Buy"), inner]}]},
        {"type": "table", "cells": cells, "caption": "Budget"},
        {"type": "pre", "text": "if x:\n  go()", "language": "python"},
        {"type": "blockquote", "blocks": [paragraph("Go west")], "credit": "Ada"},
        {"type": "details", "summary": "More", "blocks": [paragraph("Hidden")]},
        {"type": "mathematical_expression", "expression": "x^2"},
        {"type": "photo", "caption": {"text": "Rome"}} | telegram._media(PHOTO),
        {"type": "not_invented_yet", "text": "Still read"},
    )
    (message,) = await inbox.heard(1)
    assert message.text.split("\n\n") == [
        "## Trip",
        "See the map (https://a.com)🙂",
        "1. [x] Pack\n2. Buy\n   • Tickets",
        "| Day |  | Cost |\n| Mon |  | 5 |\nBudget",
        "```python\nif x:\n  go()\n```",
        "> Go west\n> Ada",
        "More\nHidden",
        "x^2",
        "Rome",
        "Still read",
    ]
    assert ([file.name for file in message.attachments], message.unreadable) == (["photo.jpg"], "")


async def test_formatting_that_changes_the_meaning_is_kept(telegram, inbox):
    def styled(kind, text):
        return {"type": kind, "text": text}

    entities = [
        {"type": "strikethrough", "offset": 3, "length": 10},
        {"type": "text_link", "offset": 6, "length": 3, "url": "https://a.com"},
        {"type": "bold", "offset": 14, "length": 3},
    ]
    await telegram.send_raw(2, {"text": "😀 on Mon 9am Tue", "entities": entities})
    words = [styled("strikethrough", "$50"), " 10", styled("superscript", "2"), "3 x"]
    cells = [[{"text": "a|b", "rowspan": 2}, {"text": "1\n2"}], [{"text": "3"}]]
    await telegram.send_rich(
        2,
        styled("paragraph", [*words, styled("subscript", "i")]),
        {"type": "table", "cells": cells},
    )
    assert [message.text for message in await inbox.heard(2)] == [
        "😀 ~~on Mon (https://a.com) 9am~~ Tue",
        "~~$50~~ 10^(2)3 x_(i)\n\n| a\\|b | 1 2 |\n|  | 3 |",
    ]


async def test_a_rich_message_in_a_group_can_name_the_bot_or_be_asked_about(telegram, inbox):
    name = {"type": "mention", "text": "@Sim_Bot", "username": "Sim_Bot"}
    pasted = await telegram.send_rich(3, "The rent is due", group=1)
    await telegram.send_rich(2, {"type": "paragraph", "text": [name, " look"]}, group=1)
    await telegram.say(2, "when?", thread=pasted, mention=True)
    named, asking = await inbox.heard(2)
    assert (named.text, asking.quoted) == ("look", "The rent is due")


async def test_an_unknown_kind_of_message_is_owned_up_to_and_a_notice_is_not(telegram, inbox):
    for notice in ("pinned_message", "message_auto_delete_timer_changed", "write_access_allowed"):
        await telegram.send_raw(2, {notice: {}})
    await telegram.open_topic(2, "Trips")
    await telegram.leave(2, 1)
    await telegram.send_raw(2, {"hologram": {}}, group=1)
    await telegram.send_raw(2, {"text": "plain", "new_field": True})
    await telegram.send_raw(2, {"hologram": {}})
    await telegram.send_raw(2, {"hologram": {}, "caption": "nice?"})
    await telegram.send_rich(2, {"type": "hologram"})
    await telegram.send_rich(2, "Here", {"type": "animation", "animation": {}})
    assert [(message.text, message.unreadable) for message in await inbox.heard(5)] == [
        ("plain", ""),
        ("", "content of an unknown kind"),
        ("nice?", "content of an unknown kind"),
        ("", "content of an unknown kind"),
        ("Here", "an animation"),
    ]


async def test_answers_to_comments_stay_under_the_channels_post(telegram, channel):
    post = await telegram.post_in_channel("News", group=1)
    async with listening(channel) as inbox:
        await telegram.say(2, "true?", thread=post, mention=True)
        (first,) = await inbox.heard(1)
        await until(lambda: not telegram.pending)
    await channel.typing(first.address)
    await channel.send(first.address, HELLO)
    await channel.send_file(first.address, "proof.txt", b"yes")
    posts = telegram.posts[post.chat]
    assert (first.quoted, [each.thread for each in posts]) == ("News", [post.id, post.id])

    await telegram.say(2, "why?", thread=posts[0])
    await telegram.say(
        2, "and this?", thread=await telegram.say(3, "no", thread=post), mention=True
    )
    async with listening(channel) as restarted:
        assert [message.address for message in await restarted.heard(2)] == [first.address] * 2

    await telegram.delete(post)
    await channel.send(first.address, Part("late", "late"))
    assert posts[-1].text == "late" and not telegram.violations


async def test_replies_in_an_ordinary_group_start_no_thread(telegram, inbox):
    root = await telegram.say(3, "lunch?", group=1)
    await telegram.say(2, "one", thread=root, mention=True)
    await telegram.say(2, "two", thread=await telegram.say(4, "yes", thread=root), mention=True)
    assert {message.address for message in await inbox.heard(2)} == {Address(root.chat, None, True)}


async def test_a_press_comes_back_and_is_answered(telegram, channel, inbox):
    said = await telegram.say(2, "hi")
    await channel.send(Address(said.chat), Part("Run?", "Run?", [Button("Once", "/yes 1")]))
    await telegram.press(2, telegram.posts[said.chat][0], "Once")
    press = (await inbox.heard(2))[1]
    assert (press.text, press.pressed, press.address.chat) == ("/yes 1", True, said.chat)
    await until(lambda: all(telegram.answers.values()))


async def test_a_batch_is_stored_together_and_confirmed_only_then(telegram, inbox):
    inbox.writable.clear()
    for text in "abc":
        await telegram.say(2, text)
    assert [message.text for message in await inbox.heard(3)] == ["a", "b", "c"]
    assert len(telegram.pending) == 3
    inbox.writable.set()
    await until(lambda: not telegram.pending)


async def test_what_could_not_be_stored_comes_again(telegram, channel):
    await telegram.say(2, "keep me")
    broken = Inbox()
    broken.faults["keep me"] = TryAgain("the store is down")
    with pytest.raises(TryAgain):
        await channel.listen(broken)
    async with listening(channel) as inbox:
        assert (await inbox.heard(1))[0].text == "keep me"


async def test_a_bad_update_blocks_no_other(telegram, inbox):
    (await telegram.say(2, "malformed")).event["message"]["chat"] = None
    await telegram.say(2, "fine")
    await until(lambda: not telegram.pending)
    assert [message.text for message in inbox.messages] == ["fine"]


async def test_a_silent_poll_is_renewed(monkeypatch):
    monkeypatch.setattr("channels.telegram.listener.POLL_SECONDS", 1)
    polls = []

    async def silent(request):
        if request.path.endswith("getUpdates"):
            polls.append(request)
            await asyncio.Event().wait()
        return web.json_response({"result": telegram_api.BOT | {"url": ""}})

    async with (
        RawTestServer(silent) as server,
        opened(str(server.make_url(""))) as channel,
        listening(channel),
    ):
        await until(lambda: len(polls) == 2)


async def test_refused_markup_goes_plain_and_an_unchanged_edit_succeeds(telegram, channel):
    to = Address((await telegram.say(2, "hi")).chat)
    post = await channel.send(to, Part("<br>", "plain"))
    assert telegram.transcript(to.chat) == "plain"
    for _ in range(2):
        assert await channel.send(to, HELLO, replace=post) == post
    assert telegram.transcript(to.chat) == "hello"


@pytest.mark.parametrize("lost", [None, "migrate_to_chat_id", "migrate_from_chat_id"])
async def test_a_move_is_stored_before_the_supergroups_first_message(telegram, channel, lost):
    old = telegram.make_basic_group(1)
    new = await telegram.upgrade(2, 1)
    await telegram.say(3, "still here?", group=1, mention=True)
    for number, update in list(telegram.pending.items()):
        if lost in update["message"]:
            del telegram.pending[number]
    async with listening(channel) as inbox:
        assert [message.text for message in await inbox.heard(1)] == ["still here?"]
    assert set(inbox.moves) == {(old, new, 0)}


@pytest.mark.parametrize("status", [200, 502])
async def test_the_token_reaches_no_error_or_log(caplog, status):
    async def proxy(request):
        return web.Response(status=status, text=f"cannot reach {request.path}")

    caplog.set_level(logging.DEBUG)
    caplog.set_level(logging.WARNING, "aiohttp.access")  # the stand-in proxy's own log
    caplog.handler.setLevel(logging.DEBUG)
    async with RawTestServer(proxy) as server, opened(str(server.make_url(""))) as channel:
        with pytest.raises(TryAgain) as caught:
            await channel.send(Address("1"), HELLO)
    assert TOKEN not in caplog.text + "".join(traceback.format_exception(caught.value))


async def test_a_webhook_takes_only_telegrams_calls_and_confirms_what_is_stored(telegram):
    hook = webhook()
    async with opened(telegram.url, **hook) as channel, listening(channel) as inbox:
        inbox.faults["hi"] = TryAgain("the store is down")
        said = await telegram.say(2, "hi")
        await until(lambda: not telegram.pending)
        async with aiohttp.request("POST", hook["telegram_webhook_url"], json=said.event) as reply:
            assert reply.status == 403
        assert [message.text for message in inbox.messages] == ["hi"]


async def test_a_stray_webhook_is_reported_and_polling_takes_over(telegram, channel):
    async with opened(telegram.url, **webhook()) as earlier, listening(earlier):
        pass
    assert "webhook" in (await channel_for(telegram.url).check())[1].text
    async with listening(channel) as inbox:
        await telegram.say(2, "hi")
        assert await inbox.heard(1)
    assert not telegram.violations


async def test_the_check_names_the_bot_and_its_privacy_mode(telegram):
    telegram.privacy_mode = True
    bot, privacy = await channel_for(telegram.url).check()
    assert bot.level == "ok" and "https://t.me/sim_bot" in bot.text
    assert privacy.level == "note" and "/setprivacy" in privacy.fix


async def test_a_chat_is_gone_when_blocked_or_deleted_but_not_when_an_admin_can_mend_it(
    telegram, channel
):
    deleted, closed = [await telegram.open_topic(2, name, group=1) for name in "ab"]
    dm, muted = await telegram.say(2, "hi"), await telegram.say(2, "hi", group=2)
    await telegram.delete_thread(deleted)
    await telegram.close_topic(closed)
    await telegram.block(2)
    await telegram.mute(2)
    for to, kind in [
        (Address(deleted.chat, deleted.id, group=True), ChatGone),
        (Address(dm.chat), ChatGone),
        (Address(closed.chat, closed.id, group=True), ChannelError),
        (Address(muted.chat, group=True), ChannelError),
    ]:
        with pytest.raises(ChannelError) as caught:
            await channel.send(to, HELLO)
        assert caught.type is kind, to
    assert not telegram.violations


async def test_a_post_that_followed_its_group_to_a_new_id_is_edited_there(telegram, channel):
    to = Address(telegram.make_basic_group(1), group=True)
    new = await telegram.upgrade(2, 1)
    post = await channel.send(to, Part("so far", "so far"))
    await channel.send(to, HELLO, replace=post)
    assert telegram.transcript(new) == "hello"
    await channel.delete(to, post)
    assert not telegram.posts[new]
