"""Saves the files in a server's results in the workspace, from where they can be sent on."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from agent_core.context import Context
from agent_core.errors import Problem
from agent_core.feature import Core, Feature
from agent_core.features.tools.attachments import safe_name
from agent_core.features.tools.saving import save_file
from agent_core.features.tools.workspace import Workspaces
from agent_core.tool import Call, Result


@dataclass
class WithFiles(Result):
    files: Sequence[tuple[str, bytes]] = ()  # each one's name and content

    def __post_init__(self) -> None:
        self.first_text = self.text


class ResultFiles(Feature):
    """It runs late: a hook may withhold the result, and its text may make the turn private."""

    def __init__(self, agent: Core, workspaces: Workspaces) -> None:
        super().__init__(agent)
        self._workspaces = workspaces

    async def after_tool(self, ctx: Context, call: Call, result: Result) -> None:
        # What a hook took out of the text would still be in the files.
        if not (isinstance(result, WithFiles) and result.first_text in result.text):
            return
        for name, data in result.files:
            with suppress(UnicodeError):
                data = (await asyncio.to_thread(ctx.mask.secrets, data.decode())).encode()
            try:
                saved = await save_file(ctx, self._workspaces, safe_name(name), data)
                result.text += f'\n[Saved in the workspace as "{saved}".]'
            except Problem as problem:
                result.text += f'\n["{safe_name(name)}" was not saved. {problem}]'
