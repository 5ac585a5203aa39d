import json
import re

from openai.lib.streaming.chat import ChatCompletionStreamState

from agent_core import audit
from tests.simulators.service import until

LAMP = {
    "type": "function",
    "function": {
        "name": "switch_lamp",
        "description": "Switch a lamp.",
        "parameters": {"type": "object", "properties": {"room": {"type": "string"}}},
    },
}


async def told(world, user, line, pattern, **where):
    """Send a command, and return the matches of `pattern` in all posts since, in any chat."""
    space = " " * (world.platform.name == "slack" and not where)
    said = await world.platform.say(user, space + line, mention=bool(where), **where)
    world.chats[user] = said.chat

    def since():
        posts = (post for chat in world.platform.posts.values() for post in chat)
        return "\n".join(post.text for post in posts if post.created > said.at)

    await until(lambda: re.search(pattern, since()), 20, pattern)
    return re.findall(pattern, since())


async def new_key(world, user):
    return (await told(world, user, "/key", r"(?s)(mc-\w+).*/key revoke"))[0]


async def new_webhook(world, user, prompt="say why the build failed", **where):
    """Its path and its id."""
    pattern = r"(?s)(/hooks/[\w-]+).*/webhook delete (\w+)"
    return (await told(world, user, f"/webhook add {prompt}", pattern, **where))[0]


def asks(text):
    return {"role": "user", "content": text}


async def complete(client, messages, stream=False, **more):
    """The first choice, however it was sent."""
    messages = [asks(messages)] if isinstance(messages, str) else messages
    if not stream:
        whole = await client.chat.completions.create(model="miniclaw", messages=messages, **more)
        return whole.choices[0]
    state = ChatCompletionStreamState()
    chunks = client.chat.completions.create(
        model="miniclaw", messages=messages, stream=True, **more
    )
    async for chunk in await chunks:
        state.handle_chunk(chunk)
    return state.current_completion_snapshot.choices[0]


async def everything_stored(gateway):
    return json.dumps([record async for record in gateway.store.dump()])


async def audited(gateway, what):
    await gateway.store.send(gateway.store.space("nothing").delete(""))  # after all earlier writes
    rows = await gateway.store.space(audit.SPACE).range()
    return [row for _, row in rows if row["what"] == what]
