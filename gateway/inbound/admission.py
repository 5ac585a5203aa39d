"""From an adapter into the inbox: duplicate, access, rate limit, size, sanitizing."""

import asyncio
import logging
import math
import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from weakref import WeakValueDictionary

from agent_core import entries
from agent_core.entries import Entry
from agent_core.feature import Core
from agent_core.store import Conflict, Op, ops
from agent_core.turn.origin import Origin, Room
from agent_core.util import sanitize
from agent_core.util.language import N_, first_known, joined, plural, tr, translated, translations
from agent_core.util.text import digest, encodable, escaped, one_line
from channels.base import Address, IncomingMessage, TryAgain
from channels.manager import WatchedChannel
from gateway.config.settings import Settings
from gateway.groups.overhearing import Overhearing
from gateway.groups.posts import name_of
from gateway.groups.reading_back import CONNECTED
from gateway.identity import moves
from gateway.identity.access import Access
from gateway.identity.contexts import Contexts
from gateway.identity.people import is_local, new_account
from gateway.inbound.reading import Refused, entry_for, is_zone, language_of
from gateway.worker import approvals, approvers, commands
from gateway.worker.dispatcher import Dispatcher
from gateway.worker.stops import STOPS, is_stop, stop

log = logging.getLogger(__name__)

SEEN_SECONDS = 26 * 3600  # Telegram keeps offering an update for a day
BOOKMARK_SECONDS = 30 * 86400
ALBUM_SECONDS = 1.0
MAX_IN_LANE = 200
MAX_WAITING = 10_000  # messages held in memory while the store is slow or down
MAX_OVERHEARD_AT_ONCE = 100
UNREADABLE = N_("Sorry, something went wrong as I took that message in, so I did not read it.")
BUSY = N_(
    "I have too many messages waiting, so I did not read that one. Please send it again later."
)


class Admission:
    """One channel's `Inbox`."""

    def __init__(
        self,
        agent: Core,
        settings: Settings,
        access: Access,
        contexts: Contexts,
        dispatcher: Dispatcher,
        watched: WatchedChannel,
    ) -> None:
        self._store, self._mask, self._commands = agent.store, agent.mask, agent.features.commands
        self._settings, self._access, self._dispatcher = settings, access, dispatcher
        self._contexts, self._watched = contexts, watched
        self._overhearing = Overhearing(agent, access.people, watched.channel)
        self._channel = name = watched.channel.name
        self._seen, self._rates = self._store.space(f"seen/{name}"), self._store.space("rates")
        self._bookmarks = self._store.space(f"bookmarks/{name}")
        self._lines: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._waiting = 0

    @property
    def commands(self) -> Mapping[str, str]:
        return {name: command.help for name, command in self._commands.items()}

    @property
    def owner_commands(self) -> Collection[str]:
        return {name for name, command in self._commands.items() if command.owner}

    def translations(self, text: str) -> Mapping[str, str]:
        return translations(tr(text))

    async def translate(self, text: str, to: IncomingMessage) -> str:
        language = await self._contexts.language_of(await self._origin(to), language_of(to))
        return translated(tr(text), language)

    async def moved(self, old: str, new: str) -> None:
        await self._store.commit(*await moves.record(self._store, self._channel, old, new))

    def connected(self, up: bool = True) -> None:
        self._watched.become("listening" if up else "connecting")
        if up:  # groups may have said things meanwhile, which are then read back
            self._store.send(ops.put(CONNECTED, self._channel, time.time(), BOOKMARK_SECONDS))

    async def bookmark(self, key: str) -> str | None:
        value: str | None = await self._bookmarks.get(key)
        return value

    async def bookmarks(self) -> Mapping[str, str]:
        return {key: value async for key, value in self._bookmarks.scan()}

    async def accept_all(self, messages: Sequence[IncomingMessage]) -> None:
        lines = defaultdict[object, list[IncomingMessage]](list)
        for message in messages:
            to = message.address
            opens_thread = to.thread == message.post  # and so it stands in the chat
            lines[to.chat, None if opens_thread else to.thread].append(message)
        work = [self._in_order(line) for line in lines.values()]
        if len(work) == 1:
            return await work[0]
        for outcome in await asyncio.gather(*work, return_exceptions=True):
            if outcome:
                raise outcome
        return None

    async def _in_order(self, messages: list[IncomingMessage]) -> None:
        for is_talk, run in groupby(messages, lambda m: not (m.addressed or m.edited)):
            if is_talk:
                await self._overhear(list(run))
            else:
                for message in run:
                    await self.accept(message)

    async def _overhear(self, talk: list[IncomingMessage]) -> None:
        """In slices, between which people who wait for an answer get their turn."""
        room = await self._room(talk[0].address)
        while some := talk[:MAX_OVERHEARD_AT_ONCE]:
            try:
                taken = await self._overhearing.hear(room, some)
            except Exception:  # left unacknowledged, it would block the questions behind it
                log.exception("A group's talk could not be kept")
                taken = len(some)
            mark = next((m.bookmark for m in reversed(some[:taken]) if m.bookmark), None)
            if mark and await self.bookmark(mark[0]):
                await self._store.commit(self._bookmarks.put(*mark, BOOKMARK_SECONDS))
            if taken < len(some):
                await self._take(some[taken])
                taken += 1
            talk = talk[taken:]

    async def deleted(self, address: Address, posts: Sequence[str]) -> None:
        if address.group:
            await self._overhearing.deleted(await self._room(address), posts)

    async def joined(self, event: str, address: Address, language: str = "") -> None:
        origin = Origin(entries.HOST.account, await self._room(address))
        greeting = entries.entry("job", origin, name="greet", data={}, expendable=True)
        greeting["language"] = first_known(language)
        once = self._seen.expect(event, None), self._seen.put(event, 1, SEEN_SECONDS)
        with suppress(Conflict):
            await self._store.commit(*once, ops.enqueue(origin.lane, self._channel, greeting))

    async def left(self, address: Address, user: str) -> None:
        await self._overhearing.left(await self._room(address), f"{self._channel}:{user}")

    async def accept(self, message: IncomingMessage) -> bool:
        if message.edited and message.address.group:
            await self._overhearing.edited(await self._room(message.address), message)
        elif message.edited:  # it may call for a correction, so the model gets to see it
            if message.author == "person" and message.text[:1] not in ("", "/"):
                name = f"{message.id} {digest(encodable(message.text))}"
                return await self._take(replace(message, id=name, attachments=(), bookmark=None))
        elif message.addressed:
            return await self._take(message)
        else:
            await self._overhear([message])
        return True

    async def _take(self, message: IncomingMessage) -> bool:
        """Unless it is `addressed`, it is a follow-up or an edit, which need not be answered."""
        if self._waiting >= MAX_WAITING:
            raise TryAgain("the store is not keeping up")
        self._waiting += 1
        try:
            async with self._lines.setdefault(message.sender, asyncio.Lock()):
                full = False
                while True:
                    try:
                        return await self._admit(message, full)
                    except Conflict as conflict:  # read again, and decide anew
                        full = full or conflict.guard.name == "shorter"
        except Exception:  # left unacknowledged, it would come back for ever and block the rest
            log.exception("A message could not be admitted")
            await self._store.commit(entries.notice(await self._origin(message), UNREADABLE))
            return True
        finally:
            self._waiting -= 1

    async def _room(self, to: Address) -> Room:
        room = Room(self._channel, to.chat, to.thread, to.group)
        return await moves.as_first_known(self._store, room)

    async def _origin(self, message: IncomingMessage) -> Origin:
        return Origin(f"{self._channel}:{message.sender}", await self._room(message.address))

    async def _admit(self, message: IncomingMessage, full: bool) -> bool:
        to, people = message.address, self._access.people
        origin = await self._origin(message)
        account, name, language = origin.account, name_of(message), language_of(message)
        places = [(self._seen.name, message.id), (people.accounts.name, account)]
        places.append((STOPS, origin.lane))
        seen, known, last_stop = await self._store.get_many(places)
        if seen:
            return True
        steps = [self._seen.expect(message.id, None), self._seen.put(message.id, 1, SEEN_SECONDS)]
        record = known or new_account(account)
        around = [*message.communities, *message.roles]
        around += {to.chat, origin.room.chat} if to.group else ()
        who = await people.identify(account, record, [f"{self._channel}:{c}" for c in around])
        mark = (
            [self._bookmarks.put(*message.bookmark, BOOKMARK_SECONDS)] if message.bookmark else []
        )
        text = sanitize.clean(message.text[: self._settings.max_message_length + 1]).strip()
        command = commands.parse(text, self._commands)
        found = command and to.group and self._commands.get(command[0])
        if not (who.role or (found and found.anyone)):
            knock = [] if to.group else await self._access.knock(origin, name, language)
            if known and not to.group and known["chat"] != to.chat:  # for their personal replies
                reachable = people.accounts.put(account, known | {"chat": to.chat})
                await self._store.commit(people.accounts.expect(account, known), reachable)
            # So that catching up neither misses them once paired, nor replays what was refused.
            if knock or (message.bookmark and await self.bookmark(message.bookmark[0])):
                await self._store.commit(*steps, *mark, *knock)
            return bool(knock)

        now = record | {
            "name": name or record["name"],
            "chat": record["chat"] if to.group else to.chat,
        }
        if message.timezone and is_zone(message.timezone):
            now["timezone"] = message.timezone
        if language:
            now["language"] = language
        now["communities"] = sorted({*record["communities"], *who.communities})
        if now != known and who.role:
            steps += [people.accounts.expect(account, known), people.accounts.put(account, now)]
        try:
            answer = approvals.read_answer(text)
            urgent = bool(answer or (command and command[0] == "stop"))
            if not is_local(account):
                await self._count(who.person, text, message.sent_at, urgent, steps)
            if answer:
                by = approvers.Answerer(origin, who, message.roles)
                raise Refused(await approvals.answer(self._store, by, *answer))
            if not urgent and (full or self._dispatcher.queued >= self._settings.max_queued):
                raise Refused(BUSY)
            if message.obstacle and not urgent:
                why = joined(" ", [tr("A message was not read."), message.obstacle])
                log.warning("%s", why)
                steps.append(entries.alert(f"cannot post in {self._channel}:{to.chat}", why))
                raise Refused
            entry = entry_for(message, origin, text, command, self._settings)
            if to.group:
                steps += await self._overhearing.addressed(origin, who.person, message, entry)
            if not who.role:
                entry["language"] = language
            if last_stop or who.communities:
                entry.update({"last_stop": last_stop, "through": [*who.communities]})
            steps += await self._queued(entry, origin, message)
            if not urgent:
                steps.append(ops.shorter(origin.lane, MAX_IN_LANE))
        except Refused as refusal:
            if why := refusal.why:
                steps.append(entries.notice(origin, why, post=message.post, language=language))
        await self._store.commit(*steps, *mark)
        return True

    async def _queued(self, entry: Entry, origin: Origin, message: IncomingMessage) -> list[Op]:
        lane, steps = origin.lane, []
        if is_stop(entry):
            entry["ahead"] = await self._store.length(lane)
            steps.append(stop(lane, entry["id"]))
            self._dispatcher.stop(lane, entry["id"])
        elif entry.get("name") in commands.IMPATIENT and await self._store.length(lane):
            lane += "#command"
        hold = ALBUM_SECONDS if message.album else 0
        return [*steps, ops.enqueue(lane, self._channel, entry, hold)]

    async def _count(
        self, person: str, text: str, sent: float, urgent: bool, steps: list[Op]
    ) -> None:
        """A minute starts with its first message. /stop and approvals get some room beyond it."""
        if not (limit := self._settings.rate_limit):
            return
        now, stored = time.time(), await self._rates.get(person)
        sent = sent or now  # what piled up while we were down is no flood
        current = stored and stored[0] <= now < stored[0] + 60 and sent < stored[1] + 60
        start, first_sent, count, told = stored if current else (now, sent, 0, False)
        over = count >= limit + 10 * urgent
        after = (start, first_sent, count + (not over), told or over)
        steps += [self._rates.expect(person, stored), self._rates.put(person, after, 120)]
        if over:
            text = self._mask.secrets(text[:1000])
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
