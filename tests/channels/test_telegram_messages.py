"""What people send on Telegram beside plain text, and what comes in pieces."""

from dataclasses import replace

import pytest

from tests.channels.fake_inbox import FakeInbox
from tests.channels.test_telegram import PHOTO, channel, telegram
from tests.channels.test_telegram_groups import inbox
from tests.simulators.chat import File
from tests.simulators.service import until

__all__ = ["channel", "inbox", "telegram"]

POINT = {"latitude": 48.8584, "longitude": 2.2945}
VOICE = File("v.ogg", "audio/ogg", b"sound")
LONG = "The tenant pays the rent. " * 100


@pytest.mark.parametrize(
    ("origin", "author"),
    [
        ({"type": "user", "sender_user": {"first_name": "Ada", "last_name": "L"}}, "Ada L"),
        ({"type": "hidden_user", "sender_user_name": "Ada"}, "Ada"),
        ({"type": "channel", "chat": {"title": "News"}}, "News"),
        ({"type": "chat", "sender_chat": {"title": "Club"}}, "Club"),
    ],
)
async def test_a_forward_is_its_authors_words(telegram, inbox, origin, author):
    await telegram.send_raw(2, {"text": "/new", "forward_origin": origin | {"date": 86400}})
    source = f"a forwarded message, written by {author} on 1970-01-02 00:00 UTC"
    assert (await inbox.heard("")).context == [(source, "/new")]


async def test_a_forward_cannot_call_the_bot_and_keeps_its_author_when_asked_about(telegram, inbox):
    await telegram.forward(3, "/new@sim_bot", "Ada", group=1)
    said = await telegram.forward(3, "@sim_bot I have diabetes", "Ada", group=1)
    await telegram.say(2, "who?", thread=said, mention=True)
    question = await inbox.heard("who?")
    assert inbox.texts == ["who?"] and [message.text for message in inbox.overheard] == ["", ""]
    assert "Ada" in question.quoted and "diabetes" in question.quoted
    assert (question.parent.text, question.parent.context) == ("", inbox.overheard[1].context)


async def test_a_forwarded_voice_note_is_not_the_senders(telegram, inbox):
    origin = {"type": "hidden_user", "sender_user_name": "Ada", "date": 1}
    await telegram.send_raw(2, telegram._media(VOICE) | {"forward_origin": origin})
    message = await inbox.heard("")
    assert message.attachments[0].quoted and message.context[0][1] == "[voice.ogg]"


@pytest.mark.parametrize(
    ("content", "text"),
    [
        ({"location": POINT}, "[Location: latitude 48.8584, longitude 2.2945]"),
        (
            {"location": POINT, "venue": {"location": POINT, "title": "Tower", "address": "Paris"}},
            "[Venue: Tower, Paris, latitude 48.8584, longitude 2.2945]",
        ),
        ({"contact": {"first_name": "Ada", "phone_number": "+441"}}, "[Contact: Ada, +441]"),
        (
            {"poll": {"question": "When?", "options": [{"text": "Sat"}, {"text": "Sun"}]}},
            "[Poll: When?\n- Sat\n- Sun]",
        ),
        ({"sticker": {"file_id": "x", "emoji": "👍"}}, "[Sticker: 👍]"),
        ({"sticker": {"file_id": "x"}}, "[Sticker]"),
        ({"dice": {"emoji": "🎲", "value": 4}}, "[Dice: 🎲, result 4]"),
        (
            {
                "checklist": {
                    "title": "Trip",
                    "tasks": [{"text": "Pack", "completion_date": 1}, {"text": "Go"}],
                }
            },
            "[Checklist: Trip\n- [x] Pack\n- [ ] Go]",
        ),
        (
            {"rich_message": {"blocks": [{"type": "map", "location": POINT}]}},
            "[Location: latitude 48.8584, longitude 2.2945]",
        ),
    ],
)
async def test_what_is_neither_text_nor_a_file_is_put_in_words(telegram, inbox, content, text):
    await telegram.send_raw(2, content)
    assert not (await inbox.heard(text)).unreadable


async def test_a_reply_to_one_picture_brings_its_album_and_caption(telegram, inbox):
    first = await telegram.say(3, "our flat", group=1, files=[PHOTO] * 3)
    second = replace(first, id=str(int(first.id) + 1))
    await telegram.say(2, "how big?", thread=second, mention=True)
    question = await inbox.heard("how big?")
    assert [file.ref for file in question.attachments] == [
        message.attachments[0].ref for message in inbox.overheard
    ]
    assert question.quoted == "our flat" and all(file.quoted for file in question.attachments)


async def test_a_reply_brings_a_voice_note_as_someone_elses_even_if_spoken(telegram, inbox):
    note = await telegram.say(3, "", group=1, files=[VOICE])
    await telegram.say(2, "typed", thread=note, mention=True)
    await telegram.say(2, "spoken", thread=note, mention=True, files=[VOICE])
    for text, quoted in ("typed", [True]), ("spoken", [False, True]):
        files = (await inbox.heard(text)).attachments
        assert [file.quoted for file in files] == quoted and all(file.voice for file in files)


@pytest.mark.parametrize("long", [LONG, "😀" * 1100], ids=["letters", "emoji"])
async def test_the_rest_of_a_split_paste_is_addressed_and_waited_for(telegram, inbox, long):
    await telegram.say(2, long, group=1, mention=True)
    await until(lambda: not telegram.pending)
    for user, text in (3, "unrelated"), (2, long), (2, "no parrots"), (2, "chatter"):
        await telegram.say(user, text, group=1)
        await until(lambda: not telegram.pending)
    assert [message.album for message in inbox.messages.values()] == [True, True, False]
    assert [message.text for message in inbox.overheard] == ["unrelated", "chatter"]


async def test_a_later_message_or_a_command_is_no_piece_of_a_paste(telegram, inbox):
    await telegram.say(2, LONG, group=1, mention=True)
    (await telegram.say(2, "later", group=1)).event["message"]["date"] += 5
    await telegram.say(3, LONG, group=1, mention=True)
    await telegram.say(3, "/roll@other_bot", group=1)
    await until(lambda: not telegram.pending)
    assert [message.text for message in inbox.overheard] == ["later", "/roll@other_bot"]


@pytest.mark.parametrize("group", [None, 1], ids=["direct", "group"])
@pytest.mark.parametrize("first", ["comment", "forward"])
async def test_a_forward_and_its_comment_wait_for_each_other(telegram, channel, group, first):
    if first == "forward":
        await telegram.forward(2, "the rent is due", "Ada", group=group)
    await telegram.say(2, "true?", group=group, mention=bool(group))
    if first == "comment":
        await telegram.forward(2, "the rent is due", "Ada", group=group)
    async with FakeInbox().listening(channel) as inbox:
        await until(lambda: not telegram.pending)
    earlier, _ = inbox.messages.values()
    assert earlier.album


async def test_an_album_is_addressed_by_a_caption_on_its_last_file(telegram, channel):
    album = {"media_group_id": "9"}
    name = {
        "caption": "@sim_bot",
        "caption_entities": [{"type": "mention", "offset": 0, "length": 8}],
    }
    for extra in ({}, name):
        await telegram.send_raw(2, telegram._media(PHOTO) | album | extra, group=1)
    async with FakeInbox().listening(channel) as inbox:
        await until(lambda: not telegram.pending)
    assert (len(inbox.messages), inbox.overheard) == (2, [])
