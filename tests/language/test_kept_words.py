"""Words that are made in English, for a tool or for all readers, are translated when shown."""

from gettext import NullTranslations

import pytest

from agent_core.util.language import CATALOGUES
from tests.sharing.neighbours import ANN, meet, name_of, post_with, reply
from tests.simulators.world import OWNER


class Bracketed(NullTranslations):
    def gettext(self, message):
        return f"«{message}»"


@pytest.fixture(autouse=True)
def german_is_bracketed(monkeypatch):
    monkeypatch.setitem(CATALOGUES, "de", Bracketed())


async def test_why_a_skill_was_skipped(world, stack):
    (folder := world.home / "skills/broken").mkdir(parents=True)
    (folder / "SKILL.md").write_text("---\nname: [\n---\n")
    await meet(world, stack)
    await reply(world, OWNER, "/language de")
    assert "SKILL.md. «" in await reply(world, OWNER, "/skills")


async def test_a_shared_change_without_words(world, stack):
    chats = await meet(world, stack)
    path = f"/groups/{await name_of(world, chats['G1'])}/list.md"
    await world.use_tool(ANN, "write_file", {"group": 1}, path="list.md", content="milk")
    await reply(world, ANN, "/language de")
    await world.use_tool(ANN, "edit_file", path=path, old="milk", new="milk\n\n")
    await post_with(world, chats[ANN], "«(blank space)»")
