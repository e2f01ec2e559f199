"""uvicorn, with no log of its own but for warnings: a URL could hold a prompt, or a key."""

import asyncio
import socket
from types import FrameType

import uvicorn
from starlette.types import ASGIApp

from beamchat.chat.display.messages import notice

# Longer than clients keep an idle connection, or one could close just as its next request is sent.
_KEEP_ALIVE_SECONDS = 120


class HttpServer(uvicorn.Server):
    def __init__(self, app: ASGIApp) -> None:
        config = uvicorn.Config(
            app,
            ws="none",
            lifespan="on",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        )
        super().__init__(config)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        if self.server_state.tasks:
            notice("Stopping once the answers under way are done. Ctrl-C stops them too.")
        await super().shutdown(sockets)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """A second Ctrl-C hangs up, which ends each request. uvicorn would abandon their tasks."""
        super().handle_exit(sig, frame)
        if self.force_exit:
            self.force_exit = False
            for connection in list(self.server_state.connections):
                asyncio.get_running_loop().call_soon_threadsafe(connection.transport.abort)
