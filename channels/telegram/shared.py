"""What people share that is neither text nor a file, such as a place or a poll, in plain words."""

from collections.abc import Callable

from channels.transport.payloads import Json


def in_words(message: Json) -> str:
    """Blank if the message holds nothing of the kind."""
    for kind, say in _KINDS.items():
        if kind in message:
            details = ", ".join(filter(None, say(message[kind])))
            return f"[{kind.title()}: {details}]" if details else f"[{kind.title()}]"
    return ""


def name_of(who: Json) -> str:
    """A person's name, or a chat's title."""
    return who.get("title") or f"{who.get('first_name', '')} {who.get('last_name', '')}".strip()


def _location(point: Json) -> list[str]:
    live = "live, as first shared" if "live_period" in point else ""
    return [f"latitude {point['latitude']}", f"longitude {point['longitude']}", live]


def _poll(poll: Json) -> list[str]:
    """Without the votes, since a bot is not told of new ones."""
    options = (f"\n- {option['text']}" for option in poll["options"])
    return [poll["question"] + "".join(options)]


def _checklist(checklist: Json) -> list[str]:
    tasks = (
        f"\n- [{'x' if task.get('completion_date') else ' '}] {task['text']}"
        for task in checklist["tasks"]
    )
    return [checklist["title"] + "".join(tasks)]


_KINDS: dict[str, Callable[[Json], list[str]]] = {
    # A venue comes with a copy of its location, so it is looked for first.
    "venue": lambda venue: [venue["title"], venue["address"], *_location(venue["location"])],
    "location": _location,
    "contact": lambda contact: [name_of(contact), contact["phone_number"]],
    "poll": _poll,
    "checklist": _checklist,
    "sticker": lambda sticker: [sticker.get("emoji", "")],
    "dice": lambda dice: [dice["emoji"], f"result {dice['value']}"],
}
