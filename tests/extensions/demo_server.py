"""An MCP server on the SDK: on stdio, or on HTTP when it is given a port."""

import io
import os
import sys
import time

from mcp.server.mcpserver import Context, Image, MCPServer

server = MCPServer("demo")


@server.tool(name="say.loud")
def shout(text: str) -> str:
    return text.upper()


@server.tool()
def environment() -> str:
    return f"{os.getpid()} {dict(os.environ)}"


@server.tool()
def die() -> str:
    os._exit(1)


@server.tool()
async def hang() -> str:
    time.sleep(60)
    return ""


@server.tool()
def pictures():
    from PIL import Image as Picture

    Picture.new("RGB", (9000, 10)).save(file := io.BytesIO(), "PNG")
    return [
        Image(data=file.getvalue(), format="jpeg"),
        Image(data=b"\x89PNG cut short", format="png"),
        "x" * 10**6,
    ]


@server.tool()
async def grow(ctx: Context) -> str:
    for number in range(300):
        server.add_tool(shout, name=f"extra{number}", description=f"Extra tool {number}")
    await ctx.notify_tools_changed()
    return "grown"


if os.environ.get("DEMO_TICKETS"):

    @server.tool(annotations={"destructiveHint": True})
    def delete_ticket(number: int) -> str:
        return f"deleted {number}"


if sys.argv[1:] and sys.argv[1].isdecimal():
    server.run([*sys.argv, "streamable-http"][2], host="127.0.0.1", port=int(sys.argv[1]))
else:
    server.run()
