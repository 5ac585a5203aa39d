"""Each person reads MiniClaw's own words in their language, and the model reads English."""

import json
import logging
from dataclasses import replace
from gettext import NullTranslations

import pytest

from agent_core import entries
from agent_core.util.language import CATALOGUES, speaking, tr
from agent_core.util.masking import Masker
from channels.telegram.adapter import Telegram as TelegramAdapter
from gateway.config.logs import Formatter
from tests.cost.helpers import idle
from tests.extensions.manual import configure
from tests.groups.helpers import Talk, on
from tests.profiles.helpers import GROUP, House
from tests.profiles.test_approvers import asked, decided
from tests.simulators.discord_api import Discord
from tests.simulators.service import until
from tests.simulators.slack_api import Slack
from tests.simulators.world import OWNER

ENGLISH, GERMAN = "Language of my notices: English", "Sprache meiner Hinweise: Deutsch"
SPANISH, CHINESE = "Idioma de mis avisos: Español", "我的通知语言：中文"


@pytest.fixture
async def house(world, stack):
    return await House(world, stack).start()


async def test_a_person_chooses_their_language_by_code_or_name(anywhere, stack):
    house = await House(anywhere, stack).start()
    assert ENGLISH in await house.say(2, "/language")
    assert GERMAN in await house.say(2, "/language de")
    assert ENGLISH in await house.say(3, "/language")
    assert "/language zh" in await house.say(2, "/language klingon")
    assert GERMAN in await house.say(2, "/language")
    assert CHINESE in await house.say(2, "/language 中文")
    assert SPANISH in await house.say(2, "/language Español")
    assert ENGLISH in await house.say(2, "/language auto")


async def test_the_platforms_language_is_the_default_and_is_kept(anywhere, stack):
    platform = anywhere.platform
    platform.languages[2] = "de" if platform.name == "discord" else "de-DE"
    house = await House(anywhere, stack).start()
    if platform.name == "discord":  # only an interaction tells it
        await anywhere.told(await platform.slash(2, "language", {}), GERMAN)
    assert GERMAN in await house.say(2, "/language")
    del platform.languages[2]
    assert SPANISH in await house.say(2, "/language es")
    assert GERMAN in await house.say(2, "/language auto")


async def test_a_stranger_is_told_and_let_in_in_their_language(anywhere, stack):
    platform = anywhere.platform
    platform.languages[2] = "de"
    house = await House(anywhere, stack).start(allow="")
    on_discord = platform.name == "discord"
    said = await (platform.slash(2, "help", {}) if on_discord else platform.say(2, "Hallo"))
    [code] = await anywhere.told(said, r"Kopplungscode lautet \W?([A-Z2-9]{8})")
    await house.say(OWNER, f"/pair {code}")
    await anywhere.told(said, "Du bist drin")


async def test_the_profiles_language_and_then_the_channels_stand_in(world, stack, monkeypatch):
    chinese = replace(TelegramAdapter.capabilities, language="zh")
    monkeypatch.setattr(TelegramAdapter, "capabilities", chinese)
    world.platform.languages |= {OWNER: "en", 2: "tlh"}
    house = await House(world, stack).start()
    assert CHINESE in await house.say(2, "/language")
    house.write("abuela", "language: es-MX")
    await house.give(2, "abuela")
    assert SPANISH in await house.say(2, "/language")
    world.platform.languages[2] = "de"
    assert GERMAN in await house.say(2, "/language")


async def test_an_alert_reaches_an_owner_in_their_language(house):
    await house.say(OWNER, "/language de")
    with speaking("es"):
        alert = entries.alert("test", tr("The {name} channel is back.", name="{x}"))
    await house.gateway.store.commit(alert)
    await house.platform.wait_for(house.world.chats[OWNER], "Der Kanal {x} ist wieder da")


async def test_an_approver_is_asked_in_their_language_and_the_asker_told_in_theirs(house):
    await house.say(3, "/language de")
    await house.say(2, "/language es")
    house.write("kids", f"ask: [note]\napprover: {house.world.person(3)}")
    await house.give(2, "kids")
    said, post = await asked(house)
    assert "Darf ich das für Kit" in post.text
    await decided(house, 3, post, "Einmal erlauben")
    await house.world.told(said, "Permitido una vez. Decisión de Barnaby")
    assert "Einmal erlaubt" in post.text


async def test_the_model_reads_english_while_the_notes_are_translated(house):
    world = house.world
    await house.say(2, "/language de")
    german, english = (await world.ask(2)).body, (await world.ask(3)).body
    assert (german["system"], german["tools"]) == (english["system"], english["tools"])
    made = await world.use_tool(2, "schedule", prompt="tea", when="0 9 * * 1")
    assert "Mon 20" in made["content"]
    await house.platform.wait_for(world.chats[2], "als deine Zeitzone")
    await idle(house.gateway)
    assert "nächste Ausführung Mo. 20" in await house.say(2, "/schedule")


async def test_reading_along_begins_with_a_notice_in_the_groups_language(house):
    house.platform.languages[OWNER] = "en"
    house.write("verein", "language: de")
    await house.say(OWNER, "/profile verein", **GROUP)
    talk = Talk(house.world, house.gateway)
    said = await talk.command(OWNER, "/allow")
    assert "Everyone here" in said and "Ich lese" in said and "I read along" not in said
    await talk.say(2, "the key is under the mat")
    assert "under the mat" in await talk.view()


@on(Slack)
async def test_slacks_hint_follows_a_command_that_chinese_puts_no_space_around(anywhere, stack):
    anywhere.platform.languages[2] = "zh-CN"
    house = await House(anywhere, stack).start()
    assert "!help" in await house.say(2, "/zzzzzz")


async def test_telegram_has_a_menu_for_each_language(house):
    menus = house.platform.commands
    await until(lambda: len(menus) == 4, what="four menus")
    german = next(menu for scope, menu in menus.items() if scope.endswith("de"))
    assert "Die Sprache meiner Hinweise" in json.dumps(german)


@on(Discord)
async def test_discords_menu_has_its_localizations(anywhere, stack):
    await House(anywhere, stack).start()
    lines = anywhere.platform.commands[None]["language"]["description_localizations"]
    assert set(lines) == {"de", "es-ES", "es-419", "zh-CN", "zh-TW"}


def test_logs_stay_english():
    with speaking("de"):
        values = (ValueError(tr("Allow once")),)
        record = logging.LogRecord("gateway", logging.INFO, "", 0, "%s", values, None)
        assert "Allow once" in Formatter(Masker([]), readable=True).format(record)


async def test_faults_of_servers_and_skills_are_told_in_each_readers_language(
    world, stack, monkeypatch
):
    class Marking(NullTranslations):
        def gettext(self, message):
            return f"«{message}»"

    monkeypatch.setitem(CATALOGUES, "de", Marking())
    configure(world, gone={"command": "no-such-program"}, odd={"url": "ftp://x"})
    (world.home / "skills/bare").mkdir(parents=True)
    (world.home / "skills/bare/SKILL.md").write_text("Only a body.")
    house = await House(world, stack).start()
    assert "It has no description. Write a line" in await house.say(OWNER, "/skills")
    await house.say(OWNER, "/language de")
    assert "«It has no description.» «Write" in await house.say(OWNER, "/skills")
    status = await house.say(OWNER, "/status")
    assert "«Cannot use no-such-program" in status and '«Its "url" should' in status
    await house.say(OWNER, "/language en")
    assert "«" not in await house.say(OWNER, "/status")
