"""Replies in a group that are for the asker alone."""

from dataclasses import replace
from functools import partial

from agent_core.util.language import N_, tr
from channels.base import Address, ChannelError
from channels.delivery.streamer import Posted, Streamer
from gateway.worker.delivery import PASSING, Delivery

SENT_DIRECTLY = N_("That is for you alone, so I sent it to you directly.")
NO_DIRECT_CHAT = N_(
    "That is for you alone, and I cannot write to you directly. Open a direct chat with me and say "
    "hello, then ask here again."
)


async def direct_address(delivery: Delivery) -> Address:
    """Where only the asker reads. Raises ChannelError."""
    account, channel = delivery.lease.origin.account, delivery.outlet.channel
    if chat := (await delivery.people.record(account))["chat"]:
        return Address(chat)
    open_it = partial(channel.direct_chat, account.partition(":")[2])
    return Address(await delivery.outlet.persist(delivery.address, None, open_it))


async def post_to_asker(delivery: Delivery) -> None:
    """In a post that only they see, or else directly. The group never learns what it was."""
    lease, progress, key = delivery.lease, delivery.lease.progress, delivery.lease.first["id"]
    if progress.preview:
        await delivery.streamer.finish("")
    whispers, user = delivery.outlet.channel.capabilities.whispers, lease.origin.account
    try:
        to = replace(delivery.address, only_for=user.partition(":")[2])
        to = to if whispers else await direct_address(delivery)
        await Streamer(delivery.outlet, to, key, progress, lease.save).finish(progress.text or "")
        word = "" if whispers else tr(SENT_DIRECTLY)
    except ChannelError as error:
        if isinstance(error, PASSING):
            raise
        word = tr(NO_DIRECT_CHAT)
    if lease.first["kind"] in ("message", "command") and not lease.first.get("optional"):
        in_group = Streamer(delivery.outlet, delivery.address, f"{key}-w", Posted(), lease.save)
        in_group.reply_to = delivery.streamer.reply_to
        await in_group.finish(word)
