"""Groups whose id changed, as when Telegram makes one a supergroup.

Such a group keeps its first id in the store, so its access, data, queues and schedules need not
move. The ids are translated on the way in and on the way out.
"""

from dataclasses import replace

from agent_core.store import Op, Store, ops
from agent_core.turn.origin import Room
from channels.base import Address

FIRST_IDS, CURRENT_IDS = "moves/first", "moves/current"


async def record(store: Store, channel: str, old: str, new: str) -> list[Op]:
    first = await store.space(FIRST_IDS).get(f"{channel}:{old}") or old
    return [
        ops.put(FIRST_IDS, f"{channel}:{new}", first),
        ops.put(CURRENT_IDS, f"{channel}:{first}", new),
    ]


async def room_of(store: Store, channel: str, address: Address) -> Room:
    room = Room(channel, address.chat, address.thread, address.group)
    first = room.group and await store.space(FIRST_IDS).get(f"{room.channel}:{room.chat}")
    return replace(room, chat=first) if first else room


async def address_of(store: Store, room: Room) -> Address:
    now = room.group and await store.space(CURRENT_IDS).get(f"{room.channel}:{room.chat}")
    return Address(now or room.chat, room.thread, room.group)
