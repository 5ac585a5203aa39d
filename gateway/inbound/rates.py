"""The limit on a person's messages a minute."""

import math
import time

from agent_core.feature import Core
from agent_core.store import Op
from agent_core.util.language import joined, plural, tr
from agent_core.util.text import escaped, one_line
from gateway.inbound.reading import Refused


async def count(
    agent: Core, limit: int, person: str, text: str, sent: float, urgent: bool, steps: list[Op]
) -> None:
    """A minute starts with its first message. /stop and approvals get some room beyond it."""
    if not limit:
        return
    rates = agent.store.space("rates")
    now, stored = time.time(), await rates.get(person)
    sent = sent or now  # what piled up while we were down is no flood
    current = stored and stored[0] <= now < stored[0] + 60 and sent < stored[1] + 60
    start, first_sent, count, told = stored if current else (now, sent, 0, False)
    over = count >= limit + 10 * urgent
    after = (start, first_sent, count + (not over), told or over)
    steps += [rates.expect(person, stored), rates.put(person, after, 120)]
    if over:
        text = agent.mask.secrets(text[:1000])
        raise Refused("" if told else _too_fast(limit, text, math.ceil(start + 60 - now)))


def _too_fast(limit: int, text: str, seconds: int) -> str:
    why = tr(
        "That is more than {limit} messages in a minute, so I am not reading the rest.", limit=limit
    )
    if text:
        why = tr(
            "That is more than {limit} messages in a minute, so I am not reading from “{text}” on.",
            limit=limit,
            text=escaped(one_line(text, 40)),
        )
    wait = plural(
        "Please wait {count} second, then send them again.",
        "Please wait {count} seconds, then send them again.",
        seconds,
    )
    return joined(" ", [why, wait])
