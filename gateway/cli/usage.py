"""`miniclaw usage`. It opens the store alone, so that it starts quickly."""

import asyncio
import json
from collections.abc import Mapping

import click

from agent_core.billing import report
from agent_core.billing.ledger import prompt_tokens, summed
from agent_core.store import DATABASE
from agent_core.util.sanitize import visible
from gateway.config.loading import load_settings
from gateway.operate.stores import opened


@click.command()
@click.option("--days", type=click.IntRange(1, report.MAX_DAYS), help="Instead of this month.")
@click.option("--json", "as_json", is_flag=True, help="Print every counter as JSON.")
def usage(days: int | None, as_json: bool) -> None:
    """Report the spending by day (UTC), model and person."""
    since = report.first_day(days)
    tables = asyncio.run(_read(since))
    total = summed(tables["day"].values())
    if as_json:
        click.echo(json.dumps({"since": since, "total": total, **tables}, indent=2))
        return
    spent = report.dollars(total.get("cost", 0))
    lines = [f"Since {since} (UTC): {spent} spent. {report.saving(total)}"]
    for by, table in tables.items() if total else ():
        lines += ["", _row("Cost", "Calls", "Tokens in", "Cached", "Tokens out", by.capitalize())]
        lines += [
            _row(
                report.dollars(counts["cost"]),
                f"{int(counts['calls']):,}",
                f"{prompt_tokens(counts):,}",
                report.hit_rate(counts),
                f"{int(counts['output']):,}",
                visible(" ".join(name.split())),
            )
            for name, counts in table.items()
        ]
    click.echo("\n".join(lines))


def _row(*cells: str) -> str:
    return "{:>12} {:>8} {:>14} {:>7} {:>12}  {}".format(*cells)


async def _read(since: str) -> dict[str, Mapping[str, report.Counts]]:
    settings = load_settings()
    if not settings.redis_url and not (settings.home / DATABASE).exists():
        return {"day": {}, "model": {}, "person": {}}
    async with opened(settings) as store:
        return await report.everyones(store, since)
