"""Asks a group's platform about it, from any process that has its channel open."""

from collections.abc import Mapping
from contextlib import suppress

from agent_core.context import Context
from agent_core.errors import Problem
from agent_core.groups.group import Group
from agent_core.store import Store
from agent_core.turn.origin import Origin, Room
from agent_core.util.language import tr
from channels.base import Address, Channel, ChannelError
from channels.delivery.outlet import Outlet
from gateway.identity import moves
from gateway.identity.people import People, direct_chat


def group_of(ctx: Context, name: str) -> Group:
    if not ctx.room.group:
        raise Problem(tr("Send /{name} in the group that it is meant for.", name=name))
    return Group(ctx.scope)


class Platforms:
    def __init__(self, store: Store, outlets: Mapping[str, Outlet]) -> None:
        self._store, self.outlets = store, outlets

    async def locate(self, room: Room) -> tuple[Channel, Address]:
        if not (outlet := self.outlets.get(room.channel)):
            raise Problem(tr("This process is not connected to {channel}.", channel=room.channel))
        return outlet.channel, await moves.address_of(self._store, room)

    async def can_read(self, room: Room, account: str) -> bool | None:
        channel, address = await self.locate(room)
        try:
            return await channel.can_read(address, account.partition(":")[2])
        except ChannelError as error:
            why = tr(
                "{channel} did not say who is in that group: {error}",
                channel=room.channel,
                error=error,
            )
            raise Problem(why) from None

    async def direct_chat(self, people: People, account: str) -> Origin | None:
        """None if it cannot be opened, or if its person has no access and so could not /mute."""
        record, (name, _, user) = await people.record(account), account.partition(":")
        if not (await people.identify(account, record)).role:
            return None
        outlet = self.outlets.get(name)
        if not record["chat"] and outlet and outlet.channel.capabilities.writes_first:
            with suppress(ChannelError):
                return Origin(account, Room(name, await outlet.channel.direct_chat(user)))
        return direct_chat(account, record)
