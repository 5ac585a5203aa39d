"""Tools and whole features that other packages bring."""

import inspect
import logging
import re
from importlib.metadata import entry_points
from typing import Any

from agent_core.context import Context
from agent_core.feature import Core, Feature
from agent_core.tool import from_function
from agent_core.turn.policy import WIDEST
from agent_core.util.language import tr
from agent_core.util.text import escaped, one_line

log = logging.getLogger(__name__)

GROUP = "miniclaw.extensions"


class Plugins(Feature):
    def __init__(self, agent: Core) -> None:
        super().__init__(agent)
        self.features: list[Feature] = []
        #: Why each skipped plug-in was skipped, by its name.
        self.faults: dict[str, str] = {}
        for point in sorted(entry_points(group=GROUP), key=lambda point: point.name):
            try:
                self._add(point.load())
            except (Exception, SystemExit) as error:
                fault = agent.mask.secrets(f"{type(error).__name__}: {error}")
                self.faults[point.name] = fault = one_line(fault, 200)
                log.warning("Skipped the plug-in %s. Mend or uninstall it: %s", point.name, fault)

    def _add(self, thing: Any) -> None:
        if isinstance(thing, type) and issubclass(thing, Feature):
            features = [thing(self.agent)]
            tools = list(features[0].tools(WIDEST))
        elif inspect.iscoroutinefunction(thing):
            features, tools = [], [from_function(thing)]
        else:
            raise TypeError("it should name an async function or a subclass of Feature")
        for tool in tools:  # one invalid name would make the API refuse every request
            if not re.fullmatch(r"[A-Za-z0-9_-]{1,128}", tool.name):
                raise ValueError(f"a tool's name takes A-Z, 0-9, _ and -, unlike {tool.name}")
        self.features += features
        self._tools += [] if features else tools

    async def status(self, ctx: Context) -> str:
        faults = self.faults.items() if ctx.policy.privileged else ()
        lines = (tr("Plug-in {name} was skipped. {why}", name=n, why=why) for n, why in faults)
        return "\n".join(f"- {escaped(line)}" for line in lines)
