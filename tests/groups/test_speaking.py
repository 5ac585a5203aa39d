"""When it speaks in a group, and who sees that."""

import re

import pytest

from tests.groups.helpers import on
from tests.memory.helpers import idle
from tests.simulators.anthropic_api import Reply
from tests.simulators.discord_api import Discord
from tests.simulators.service import until
from tests.simulators.slack_api import Slack
from tests.simulators.world import OWNER, answer


@on(Discord, Slack)
async def test_the_last_asker_goes_on_until_someone_else_writes_or_it_is_sent_away(anywhere, talk):
    group = await (await talk(anywhere)).open(thread=True)
    await group.ask(2)
    await group.say(8, "a bot's remark", from_bot=True)
    assert "NO_REPLY" in (await group.ask(2, "and then?", mention=False)).last_user_text
    await group.say(3, "+1")
    await group.say(2, "glad you agree")
    await group.ask(2)
    await group.command(2, "/leave")
    await group.say(2, "a note to myself")
    await idle(group.gateway)
    assert len(anywhere.model.calls) == 3


@on(Discord, Slack)
@pytest.mark.parametrize("silence", ["NO_REPLY", "", "Nothing to add.\n\n`NO_REPLY`"])
async def test_a_follow_up_may_pass_in_silence(anywhere, talk, silence):
    group = await (await talk(anywhere)).open(thread=True)
    await group.ask(2)
    posts = list(group.platform.posts[anywhere.chats[2]])
    anywhere.model.script = lambda call: Reply(text=silence, chunk_chars=4, chunk_delay=0.2)
    await group.say(2, "thanks")
    await idle(group.gateway)
    assert len(anywhere.model.calls) == 2 and group.platform.posts[anywhere.chats[2]] == posts
    anywhere.model.script = answer
    assert "NO_REPLY" not in await group.view()


async def test_when_it_is_called_on_it_does_not_stay_silent(world, talk):
    group, replies = await (await talk(world)).open(), iter(["NO_REPLY", "Here I am."])
    world.model.script = lambda call: Reply(text=next(replies))
    assert await group.command(2, "hello?") == "Here I am."


async def test_another_bot_never_starts_a_turn(anywhere, talk):
    group = await (await talk(anywhere)).open()
    await group.platform.say(8, "what do you say?", group=1, mention=True, from_bot=True)
    await group.until_stored("what do you say?")
    await idle(group.gateway)
    assert not anywhere.model.calls


@pytest.mark.parametrize("line", ["/cost", "/budget", "/status", "/memory", "a question"])
async def test_personal_things_are_shown_to_the_asker_alone(anywhere, talk, line):
    group = await (await talk(anywhere, monthly_budget=1e-6, model="sonnet")).open()
    await anywhere.ask(2)
    direct, user = anywhere.chats[2], group.platform.user_id(2)
    await idle(group.gateway)
    for posts in group.platform.posts.values():
        posts.clear()
    await group.command(2, line)
    shown = [p for posts in group.platform.posts.values() for p in posts]
    personal = [p for p in shown if re.search(r"\$\d|memories", p.text)]
    assert personal and all(p.only_for == user or p.chat == direct for p in personal)


async def test_someone_who_cannot_be_written_to_is_told_how_and_then_gets_it(world, talk):
    group = await (await talk(world, allow="")).open()
    assert "Open a direct chat" in (shown := await group.command(7, "/cost")) and "$" not in shown
    direct = await world.platform.say(7, "hello")
    await world.told(direct, "pairing code")
    assert "sent it to you directly" in await group.command(7, "/cost")
    assert "You spent" in world.platform.transcript(direct.chat)


async def test_an_owner_names_someone_by_name_or_by_a_reply(anywhere, talk):
    group = await (await talk(anywhere)).open()
    await group.say(3, "hello")
    spam = await group.say(4, "buy my pills")
    assert "nobody by that name" in await group.command(OWNER, "/revoke Zed")
    assert anywhere.person(3) in await group.command(OWNER, "/revoke ben")
    if group.platform.name != "slack":
        assert anywhere.person(4) in await group.command(
            OWNER, "/revoke", **group.replying_to(spam)
        )
    await group.unheard(3, "a walrus", mention=True)
    assert not anywhere.model_saw("walrus")


@pytest.mark.parametrize("whom", ["all", "Ada"])
async def test_a_moderator_stops_anothers_turn_and_a_member_cannot(anywhere, talk, whom):
    group = await (await talk(anywhere)).open()
    await group.say(4, "hello")
    await group.command(OWNER, f"/profile {anywhere.person(4)} moderator")
    anywhere.model.script = lambda call: Reply(text="late", first_token_delay=30)
    await group.platform.say(2, "a long one", group=1, mention=True)
    await until(lambda: anywhere.model.calls)
    refused = await group.platform.say(3, "/stop all", group=1, mention=True)
    await anywhere.told(refused, "Only an owner or a moderator")
    assert await group.command(4, f"/stop {whom}") == "Stopped."


@on(Slack)
async def test_slacks_profile_gives_the_time_zone_until_one_is_chosen(anywhere, talk):
    anywhere.platform.zones[2] = "America/Los_Angeles"
    group = await talk(anywhere)
    assert "Los" in await group.command(2, "/timezone")
    await group.command(2, "/timezone Berlin")
    assert "Berlin" in await group.command(2, "/timezone")
