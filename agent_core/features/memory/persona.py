"""The persona files in the home folder."""

import logging
import re
from contextlib import suppress
from functools import lru_cache

from agent_core.context import Context
from agent_core.feature import Core, Feature
from agent_core.turn.policy import Policy
from agent_core.util.files import Watched
from agent_core.util.language import tr
from agent_core.util.markdown_lines import without_comments
from agent_core.util.text import escaped, tokens

log = logging.getLogger(__name__)

TEMPLATES = {
    "IDENTITY.md": """\
<!-- Who the assistant is, for everyone. Edits apply at once. Comments cost nothing. -->
You are MiniClaw, a personal assistant in a chat.
""",
    "SOUL.md": """\
<!-- How the assistant behaves, for everyone. Edits apply at once. Comments cost nothing. -->
Be warm, direct and brief. Lead with the answer. Act rather than ask, unless a step is hard to undo.
Say so when you are unsure or something failed.
""",
    "USER.md": """\
<!--
About you, the owner. Only your own private chats see it. Write below this comment, for example:
what to call you, your languages, your work, and how you like your answers.
-->
""",
}
MEMORY_SHARE = 1000  # tokens of the budget kept free for memories, or a quarter if that is less


def _read(text: str) -> str:
    lines = (line.rstrip() for line in without_comments(text).splitlines())
    return re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).strip()


@lru_cache(maxsize=4)
def _fitted(parts: tuple[str, ...], budget: int) -> tuple[str, int]:
    """The persona and its tokens. When it is too long, the longest file is cut first."""
    room, kept = (budget - min(MEMORY_SHARE, budget // 4)) * 7 // 2, list(parts)
    for done, place in enumerate(sorted(range(len(parts)), key=lambda n: len(parts[n]))):
        data = parts[place].encode()[: max(0, room // (len(parts) - done) - 2)]
        kept[place], room = data.decode(errors="ignore"), room - len(data) - 2
    if kept != list(parts):
        log.warning("The persona files are cut short. Shorten them or raise MINICLAW_TOKEN_BUDGET.")
    text = "\n\n".join(filter(None, kept))
    return text, tokens(text)


class Persona(Feature):
    def __init__(self, agent: Core) -> None:
        super().__init__(agent)
        self.files = {name: Watched(agent.settings.home / name, _read) for name in TEMPLATES}
        self._made = False

    def _make_templates(self) -> None:
        """Write the files that are missing. An empty one stays empty."""
        self._made = True
        for name, file in self.files.items():
            with suppress(OSError):  # it exists, or the folder is read-only
                file.path.touch(0o600, exist_ok=False)
                file.path.write_text(TEMPLATES[name], encoding="utf-8")

    async def run(self) -> None:
        self._make_templates()

    def _text(self, policy: Policy) -> tuple[str, int]:
        if not self._made:
            self._make_templates()
        parts = [self.files["IDENTITY.md"].get(), self.files["SOUL.md"].get()]
        if policy.personal and (user := self.files["USER.md"].get()):
            parts.append(f"About the person you are talking to:\n{user}")
        return _fitted(tuple(parts), self.agent.settings.token_budget)

    def instructions(self, policy: Policy) -> str:
        return self._text(policy)[0]

    async def status(self, ctx: Context) -> str:
        faults = (escaped(tr(file.fault)) for file in self.files.values() if file.fault)
        return "\n\n".join(faults) if ctx.policy.privileged else ""

    def room_left(self, policy: Policy) -> int:
        """The tokens of the budget that remain for memories."""
        return self.agent.settings.token_budget - self._text(policy)[1]
