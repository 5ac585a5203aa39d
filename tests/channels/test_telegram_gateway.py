"""Telegram's own ways, through the whole gateway."""

from contextlib import AsyncExitStack

import pytest

from tests.in_process import start
from tests.simulators.anthropic_api import Reply
from tests.simulators.service import until
from tests.simulators.world import OWNER

GROUP = {"group": 1, "mention": True}


async def test_a_dm_is_previewed_without_a_draft_which_would_lock_the_send_button(world, app):
    world.model.script = lambda call: Reply(text="word " * 400, chunk_chars=10, chunk_delay=0.1)
    await app()
    said = await world.platform.say(2, "go")
    await world.told(said, "word")
    await world.told(await world.platform.say(2, "/stop"), "Stopped")
    assert not world.platform.calls["sendMessageDraft"]
    assert world.platform.posts[said.chat][0].text.endswith("…")


async def test_pasted_formatting_is_answered_and_an_unknown_kind_gets_a_word(world, app):
    await app()
    await world.answered(await world.platform.send_rich(2, "Pasted Q101"), "A101")
    await world.told(
        await world.platform.send_raw(2, {"hologram": {}}), "cannot read content of an unknown"
    )


@pytest.mark.parametrize("opened_by", ["/allow", "the old id"])
async def test_a_supergroup_keeps_its_access_conversation_memories_and_reminders(
    world, app, opened_by
):
    telegram = world.platform
    old = telegram.make_basic_group(1)
    await app(allow=f"telegram:{old}" if opened_by == "the old id" else "")
    if opened_by == "/allow":
        await world.told(await telegram.say(OWNER, "/allow", **GROUP), "Everyone here")
    await world.use_tool(2, "remember", {"group": 1}, text="The user keeps bees")
    await world.ask(2, "about gardens", **GROUP)
    await world.told(await telegram.say(2, "/schedule in 0.5s tea Q177", **GROUP), "Next run")

    new = await telegram.upgrade(OWNER, 1)

    await telegram.wait_for(new, "A177")
    assert "about gardens" in (await world.ask(2, **GROUP)).all_text
    assert "keeps bees" in await world.recall(2, "bees", {"group": 1})
    await world.ask(3, **GROUP)
    assert world.chats[3] == new


async def test_a_supergroup_can_be_allowed_by_its_new_id_and_closed_again(world, app):
    telegram = world.platform
    old = telegram.make_basic_group(1)
    async with AsyncExitStack() as stack:
        await start(world, stack, allow=f"telegram:{old}")
        await world.ask(2, "about gardens", **GROUP)
        await world.told(await telegram.say(4, "/schedule in 2s tea Q177", **GROUP), "Next run")
        await until(lambda: not telegram.pending)
    new = await telegram.upgrade(OWNER, 1)
    async with AsyncExitStack() as stack:
        await start(world, stack, allow=f"telegram:{new}")
        await telegram.wait_for(new, "A177")
        assert "about gardens" in (await world.ask(2, **GROUP)).all_text
        await world.told(await telegram.say(OWNER, "/allow", **GROUP), "Everyone here")
    await app(allow="")
    await world.ask(3, **GROUP)
    await world.told(await telegram.say(OWNER, "/allow off", **GROUP), "closed")
    await telegram.say(3, "Q101", **GROUP)
    await world.ask(OWNER, **GROUP)
    assert not world.model_saw("Q101")


async def test_an_answer_under_way_follows_its_group_to_the_new_id(world, app):
    text = "word " * 20 + "FINIS"
    world.model.script = lambda call: Reply(text=text, chunk_chars=10, chunk_delay=0.08)
    world.platform.make_basic_group(1)
    await app()
    await world.told(await world.platform.say(2, "go", **GROUP), "word")
    new = await world.platform.upgrade(OWNER, 1)
    await world.platform.wait_for(new, "FINIS")
    assert world.platform.transcript(new).partition("\n\nI read along")[0] == text


@pytest.mark.parametrize("where", [{}, {"group": 1}], ids=["direct", "group"])
async def test_a_split_paste_is_one_question(world, app, where):
    telegram = world.platform
    await app()
    said = await telegram.say(2, "Q101 " + "Pay rent. " * 400, mention=bool(where), **where)
    await until(lambda: not telegram.pending)
    await telegram.say(2, "No parrots.", **where)
    assert "No parrots" in (await world.answered(said, "A101")).all_text


async def test_a_forwarded_command_is_read_and_not_run(world, app):
    await app()
    await world.platform.forward(2, "/remember I have diabetes", "Ada")
    call = await world.ask(2, "is this serious?")
    assert "written by Ada" in call.all_text and "/remember I have diabetes" in call.all_text
