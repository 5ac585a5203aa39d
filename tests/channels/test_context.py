"""What the model is told about the words and files that come with a message."""

import json

import pytest

from tests.in_process import start
from tests.simulators.chat import File
from tests.simulators.discord_api import Discord
from tests.simulators.slack_api import Slack
from tests.simulators.telegram_api import Telegram


def on(*kinds):
    return pytest.mark.parametrize("anywhere", kinds, indirect=True, ids=lambda kind: kind.name)


def told(call):
    return json.dumps(call.body["messages"][-1])


@pytest.fixture
async def world(anywhere, stack):
    await start(anywhere, stack)
    return anywhere


@on(Slack)
@pytest.mark.parametrize("replies", [2, 25])
async def test_a_thread_comes_with_its_earlier_posts(world, replies):
    root = await world.platform.say(3, "lunch?", group=1)
    for number in range(replies):
        await world.platform.say(4, f"reply {number}.", thread=root)
    call = await world.ask(2, "summarise this thread", thread=root, mention=True)
    seen = json.dumps(call.body["messages"])
    assert seen.index("lunch?") < seen.index("User4") < seen.index(f"reply {replies - 1}.")
    assert "reply 0." in seen and seen.count("summarise this thread") == 1


async def test_a_forward_is_called_one(world):
    await world.platform.forward(2, "the rent is due", "Ada")
    await world.platform.wait_for((await world.platform.say(2, "Q101")).chat, "A101")
    assert world.model_saw("the rent is due") and world.model_saw("orwarded")
    assert not world.model_saw("the message replied to")


@on(Discord, Telegram)
async def test_someone_elses_file_is_not_called_the_askers(world):
    theirs = await world.platform.say(3, "", group=1, files=[File("a.txt", "text/plain", b"hi")])
    reply = {"reply_to" if world.platform.name == "discord" else "thread": theirs}
    seen = told(await world.ask(2, group=1, mention=True, **reply))
    assert "files of the quoted or forwarded message" in seen and "Their file" not in seen


@on(Telegram)
async def test_what_cannot_be_shown_is_named(world):
    story = await world.platform.send_raw(3, {"story": {}}, group=1)
    assert "a story" in told(await world.ask(2, thread=story, mention=True))
    said = await world.platform.send_raw(2, {"hologram": {}, "caption": "Q101"})
    assert "came with content of an unknown kind" in told(await world.answered(said, "A101"))
