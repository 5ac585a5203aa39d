"""The events that wait for the store, chat by chat, within a bound."""

import logging
from dataclasses import dataclass
from typing import Literal

from channels.base import TryAgain
from channels.transport.payloads import Json

log = logging.getLogger(__name__)

MAX_QUESTIONS = MAX_OTHERS = 20_000


@dataclass(eq=False, slots=True)
class Event:
    kind: Literal["question", "chatter", "edit", "deletion"]
    data: Json  # a message; for a deletion, its "ids", of which a whole chat has none


class Backlog:
    def __init__(self) -> None:
        self.queues: dict[str, list[Event]] = {}
        self._questions = self._others = 0

    def count_questions(self, change: int) -> None:
        """Too many restart the listener, which then finds them in the chats' histories."""
        self._questions += change
        if self._questions > MAX_QUESTIONS:
            raise TryAgain("too many of Discord's messages wait for the store")

    def add(self, key: str, event: Event) -> None:
        self.queues[key].append(event)
        if event.kind == "question":
            self.count_questions(1)
        else:
            self._others += 1
            if self._others > MAX_OTHERS:
                self._shed()

    def take(self, key: str) -> list[Event]:
        events, self.queues[key] = self.queues[key], []
        questions = sum(event.kind == "question" for event in events)
        self._questions -= questions
        self._others -= len(events) - questions
        return events

    def _shed(self) -> None:
        """Cut each chat to its share of half the bound, beginning with its oldest chatter."""
        share, before = MAX_OTHERS // 2 // len(self.queues), self._others
        for queue in self.queues.values():
            others = [event for event in queue if event.kind != "question"]
            others.sort(key=lambda event: event.kind != "chatter")
            dropped = set(others[: max(len(others) - share, 0)])
            queue[:] = [event for event in queue if event not in dropped]
            self._others -= len(dropped)
        log.warning("The store is behind: dropped %d overheard on Discord", before - self._others)
