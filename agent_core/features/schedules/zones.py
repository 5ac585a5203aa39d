"""Finds the time zone that someone means by a city."""

import asyncio
import re
from functools import cache
from zoneinfo import available_timezones

from agent_core.errors import Problem

#: By abbreviation, a city that people often mean by it.
CITIES = {
    short: city
    for city, shorts in {
        "New York": "est edt et eastern",
        "Chicago": "cst cdt ct central",
        "Denver": "mst mdt mt mountain",
        "Los Angeles": "pst pdt pt pacific",
        "Honolulu": "hst",
        "London": "gmt bst",
        "Kolkata": "ist",
        "Sydney": "aest aedt",
    }.items()
    for short in shorts.split()
}


async def zone_named(words: str, command: str = "") -> str:
    """Raises Problem, whose examples follow `command`."""
    wanted = "_".join(words.strip("`'\"").lower().split())
    if name := (await asyncio.to_thread(_zones)).get(wanted):
        return name
    raise Problem(
        "I do not know which place that means, and summer time depends on it. Name a large city "
        f"on your time, as in `{command}{CITIES.get(wanted, 'Berlin')}`, or `{command}UTC`."
    )


@cache
def _zones() -> dict[str, str]:
    """Each zone by its name and by its city, in lower case."""
    # EST and GMT have no summer time, and Etc/GMT+2 is two hours behind.
    fixed = re.compile(r"localtime|[EMH]ST|(Etc/)?GMT.*")
    names = sorted(name for name in available_timezones() if not fixed.fullmatch(name))
    cities = {name.rpartition("/")[2].lower(): name for name in names if name[:4] != "Etc/"}
    return cities | {name.lower(): name for name in names}
