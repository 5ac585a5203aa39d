"""How a sandbox whose network is closed reaches a proxy of ours.

Before the command starts, a few lines of Python listen on the sandbox's own loopback and hand that
socket out through an inherited Unix socket. So the proxy has no address on the host, no other
sandbox can reach it, and no forwarder stays behind to be killed or to count against the limits.
"""

import asyncio
import os
import socket
import sys
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from functools import cache
from pathlib import Path

from agent_core.sandbox.job import Mount, Serve

PORT = 3128
ADDRESS = f"http://127.0.0.1:{PORT}"
OWN_NAMES = ("localhost", "127.0.0.1", "::1")
#: Only modules written in C, since `socket` and `os` would double the time that it takes. Python
#: ignores two signals, which the command would inherit.
_SCRIPT = f"""
import _signal, _socket as s, posix, sys
listener, way_out = s.socket(), s.socket(fileno=int(sys.argv[1]))
listener.bind(("127.0.0.1", {PORT})); listener.listen(128)
way_out.sendmsg([b"."], [(s.SOL_SOCKET, s.SCM_RIGHTS, listener.fileno().to_bytes(4, sys.byteorder))])
way_out.close()
for number in (_signal.SIGPIPE, _signal.SIGXFSZ): _signal.signal(number, _signal.SIG_DFL)
posix.execv("/usr/bin/env", ["env", *sys.argv[2:]])
"""  # noqa: E501


def environment(through_proxy: Collection[str] = ()) -> dict[str, str]:
    """The sandbox's names for itself stay inside it, except those in `through_proxy`."""
    direct = ",".join(name for name in OWN_NAMES if name not in through_proxy)
    proxies = {"http_proxy": ADDRESS, "https_proxy": ADDRESS, "no_proxy": direct}
    return proxies | {name.upper(): value for name, value in proxies.items()}


@cache
def own_python() -> tuple[Path, list[Mount]]:
    """The interpreter that MiniClaw runs on, outside any virtual environment, and its folders."""
    program = Path(getattr(sys, "_base_executable", sys.executable)).resolve()
    prefix = program.parent.parent
    if prefix.is_relative_to("/usr") or prefix.is_relative_to("/nix/store"):  # always there
        return program, []
    # A macOS framework keeps its library at the top. Elsewhere a pip.conf could lie there.
    names = [""] if sys.platform == "darwin" else ["bin", "lib", "lib64", "include"]
    folders = [prefix / name for name in names if (prefix / name).is_dir()]
    return program, [Mount(folder.resolve(), folder) for folder in folders]


@asynccontextmanager
async def listening(serve: Serve) -> AsyncIterator[tuple[list[str], int]]:
    """Gives the words to put before a command, and the descriptor that it must inherit."""
    ours, theirs = socket.socketpair()
    loop, sent = asyncio.get_running_loop(), asyncio.Event()

    async def receive() -> None:
        await sent.wait()
        loop.remove_reader(ours.fileno())
        with socket.socket(fileno=socket.recv_fds(ours, 1, 1)[1][0]) as listener:
            os.set_inheritable(listener.fileno(), False)
            await serve(listener)

    with ours, theirs:
        loop.add_reader(ours.fileno(), sent.set)
        task = asyncio.create_task(receive())
        try:
            yield [str(own_python()[0]), "-ISc", _SCRIPT, str(theirs.fileno())], theirs.fileno()
        finally:
            loop.remove_reader(ours.fileno())
            task.cancel()
            await asyncio.wait([task])
