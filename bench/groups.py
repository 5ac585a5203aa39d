"""What a group costs: with a long transcript, and to others while it is flooded."""

import asyncio
import time
from functools import partial
from statistics import median, quantiles

from agent_core.groups.transcript import Post, Transcript, key_at
from agent_core.turn.origin import Room
from agent_core.turn.scope import Scope
from bench import harness
from bench.chats import PLATFORMS
from bench.harness import cost, costs, installed, section, sized, versus, words
from bench.stored import store_of, write
from tests.simulators.service import until
from tests.simulators.world import OWNER

STORES = {"SQLite": False, "Redis": True}
SET_UPS = [*((kind, False) for kind in PLATFORMS), (PLATFORMS[0], True)]  # with Redis?
BUSY, CALM = 1, 2  # groups
SPEAKERS = range(1000, 1050)
NOWHERE = "xylophone quartz"  # no post has these, so a search reads them all


async def _command(bed, person, line, reply):
    """In the busy group. Returns its chat, once all that was said before has been taken in."""
    said = await bed.platform.say(person, line, group=BUSY, mention=True)
    posts = bed.platform.posts[said.chat]

    def replied():
        return any(reply in post.text and post.created > said.at for post in posts[-3:])

    await until(replied, harness.PATIENCE, f"a reply to {line}")
    return said.chat


async def _fill(bed, number):
    """Open the group, and store so many posts of the last 20 days as if they were overheard."""
    chat, channel = await _command(bed, OWNER, "/allow", "I read along"), bed.platform.name
    now, texts = time.time(), [words(12) for _ in range(5000)]
    async with store_of(bed) as store:
        transcript = Transcript(Scope(store, bed.home, "", Room(channel, chat, group=True).place))

        def steps(n):
            at, speaker = now - 20 * 86400 * (1 - n / number), SPEAKERS[n % len(SPEAKERS)]
            author = {
                "account": f"{channel}:{bed.platform.user_id(speaker)}",
                "name": f"P{speaker}",
            }
            post = Post(kind="heard", ids=[f"old{n}"], at=at, text=texts[n % 5000], rooms=[""])
            return transcript.put(key_at(at), post | author)

        await write(store, (step for n in range(number) for step in steps(n)))


async def _seconds(work):
    began = time.monotonic()
    await work
    return time.monotonic() - began


async def _chatter(bed, number):
    for n in range(number):
        await bed.platform.say(SPEAKERS[n % len(SPEAKERS)], words(12), group=BUSY)


@section()
async def transcripts():
    """A turn in a group that has 1,000 and a million posts, in ms. Only 100,000 can have been
    overheard, so the rest stands for years of questions and answers."""
    for name, redis in STORES.items():
        async with installed(redis=redis) as few, installed(redis=redis) as many:
            turns = {bed: partial(bed.turn, OWNER, group=BUSY) for bed in (few, many)}
            for bed, number in ((few, 1000), (many, 1_000_000)):
                await _fill(bed, sized(number))
                await turns[bed]()
            pairs = [[await _seconds(turn()) for turn in turns.values()] for _ in range(sized(100))]
            times = (1000 * median(seconds) for seconds in zip(*pairs, strict=True))
            yield versus(f"{name}, median reply time", *times)
            yield versus(f"{name}, CPU", *await costs(*((b.cpu, t) for b, t in turns.items())))


@section("", "CPU ms a post")
async def overhearing():
    """Posts of 12 words that nobody addresses to it, in bursts of 1,000."""

    async def burst(bed):
        await _chatter(bed, number := sized(1000))
        await _command(bed, OWNER, "/whoami", bed.platform.user_id(OWNER))
        return number

    for kind, redis in SET_UPS:
        async with installed(kind, redis=redis) as bed:
            await _fill(bed, 0)
            await burst(bed)
            yield kind.__name__ + " on Redis" * redis, await cost(bed.cpu, partial(burst, bed))


@section("", "Reply time", "CPU")
async def searches():
    """Milliseconds for a whole turn or command, in a group that has 100,000 posts."""
    tools = {
        "`recall`, words that no post has": ("recall", lambda: {"query": NOWHERE}),
        "`recall`, three words": ("recall", lambda: {"query": words(3)}),
        "`read_chat`, the newest posts": ("read_chat", dict),
        "`read_chat`, words that no post has": ("read_chat", lambda: {"words": NOWHERE}),
    }

    async def medians(bed, work):
        figures = []
        for number in range(3):
            before = bed.cpu()
            figures.append((await _seconds(work(number)), bed.cpu() - before))
        return (1000 * median(column) for column in zip(*figures, strict=True))

    for store, redis in STORES.items():
        async with installed(redis=redis) as bed:
            await _fill(bed, sized(100_000))
            await bed.turn(OWNER, group=BUSY)
            for name, tool in tools.items():
                bed.tools = [tool]
                yield f"{store}: {name}", *await medians(bed, lambda _: bed.turn(OWNER, group=BUSY))
            ignore = await medians(
                bed, lambda n: _command(bed, SPEAKERS[n], "/ignoreme", "dropped")
            )
            yield f"{store}: `/ignoreme`, by the author of 2%", *ignore


@section("", "Median", "99th percentile", "Median, flooded", "99th, flooded", "Posts a second")
async def bystanders():
    """Reply time in ms over 200 turns, before and while a group gets up to 1,000 posts a second."""

    async def flood(bed, sent):
        while True:
            await asyncio.gather(_chatter(bed, 10), asyncio.sleep(0.01))
            sent.append(10)

    async def reply_times(bed, group):
        people = bed.newcomers(1 + sized(200) // 5) * 5
        times = [1000 * await _seconds(bed.turn(person, group=group)) for person in people]
        return median(times), quantiles(times, n=100, method="inclusive")[-1]

    for kind, redis in SET_UPS:
        async with installed(kind, redis=redis) as bed:
            await _fill(bed, 0)
            for place, group in (("a direct chat", None), ("another group", CALM)):
                await reply_times(bed, group)  # so that a group's view is as long in both runs
                quiet, sent = await reply_times(bed, group), []
                flooding, began = asyncio.create_task(flood(bed, sent)), time.monotonic()
                try:
                    flooded = await reply_times(bed, group)
                finally:
                    flooding.cancel()
                await _command(bed, OWNER, "/whoami", bed.platform.user_id(OWNER))
                rate = f"{sum(sent) / (time.monotonic() - began):,.0f}"
                yield f"{kind.__name__}{' on Redis' * redis}, {place}", *quiet, *flooded, rate
