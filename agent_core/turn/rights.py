"""What a turn may do was settled when it began. This notices when any of that is taken away."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, NamedTuple

from agent_core.errors import Problem
from agent_core.store import Store, ops
from agent_core.util.language import tr

#: By person: a stamp for each place, or "" for all, renewed when that data is erased or moved.
ERASURES = "erased"
#: Counts the times that rights were taken away, for the workers to notice.
CHANGES = "changes"
ROLES = ("", "member", "owner")  # from the fewest rights to the most


class RightsLost(Problem):
    def __init__(self, message: str = "") -> None:
        super().__init__(
            message or tr("Your access or your data changed while I worked on that, so I stopped.")
        )


class Terms(NamedTuple):
    """An account's rights at one moment. Stored as a list: `Terms(*stored)`."""

    person: str
    role: str
    folder: str  # the host's folder that is open to it
    erasures: str  # changes when the data in its reach is erased or moved
    limits: Sequence[str] = ()  # a stamp for each limit that profiles set
    extras: Sequence[str] = ()  # what profiles give

    def covers(self, earlier: "Terms") -> bool:
        return (
            (self.person, self.erasures) == (earlier.person, earlier.erasures)
            and ROLES.index(self.role) >= ROLES.index(earlier.role)
            and earlier.folder in ("", self.folder)
            and set(self.limits) <= set(earlier.limits)
            and set(self.extras) >= set(earlier.extras)
        )

    def erased_since(self, earlier: "Terms") -> bool:
        return self.person == earlier.person and self.erasures != earlier.erasures


class Grant(NamedTuple):
    terms: Terms
    sources: dict[tuple[str, str], Any]  # the documents that they were read from
    #: Those that decide its profiles. `confirm` reads them, but no commit carries their guards.
    watched: Mapping[tuple[str, str], Any] = {}
    edited: Callable[[], bool] | None = None  # whether a profile's file has changed since


class Rights:
    """Shared by a turn, its tools and its sub-agents. Once lost, they stay lost."""

    def __init__(self, store: Store, grant: Grant, look_up: Callable[[], Awaitable[Grant]]) -> None:
        self._store, self._look_up = store, look_up
        self.lost = False
        self._needed: dict[tuple[str, str], Any] = {}
        self._rest_on(grant)

    def _rest_on(self, grant: Grant) -> None:
        self.terms, self._edited = grant.terms, grant.edited
        self._sources = {**grant.sources, **grant.watched}
        #: For a commit: they hold as long as nothing has changed that the rights were read from.
        self.guards = [ops.expect(*place, value) for place, value in grant.sources.items()]

    def depend_on(self, space: str, key: str, document: Any) -> None:
        """They also end when this document changes or goes, as an API key's does when revoked."""
        self._needed[space, key] = document

    async def confirm(self) -> None:
        """Raise RightsLost unless the asker still has every right that the turn began with."""
        sources = self._sources | self._needed
        if not self.lost and (
            await self._store.get_many([*sources]) != [*sources.values()]
            or (self._edited and self._edited())
        ):
            now = await self._look_up()
            kept = await self._store.get_many([*self._needed]) == [*self._needed.values()]
            if kept and now.terms.covers(self.terms):  # what was gained is for the next turn
                self._rest_on(now._replace(terms=self.terms))
            else:
                self.lost = True
        if self.lost:
            raise RightsLost

    async def renew(self) -> None:
        """For a command that has just changed its own asker's rights, and has more to do."""
        self._rest_on(await self._look_up())


def look_again() -> ops.Op:
    """Commit this with whatever takes rights away, to end a running command or stream at once."""
    return ops.add(CHANGES, "rights", {"changes": 1})
