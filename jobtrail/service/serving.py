"""Runs the web app inside the service's event loop."""

import asyncio
import socket
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from fastapi import FastAPI

from jobtrail.schemas.errors import InputError
from jobtrail.schemas.settings import WebSettings


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Keeps uvicorn from taking over the signals, which the service handles for all of its parts."""
        yield


def listen(web: WebSettings) -> tuple[socket.socket, str]:
    """The bound socket, and its URL."""
    is_v6 = ":" in web.host
    try:
        listener = socket.create_server((web.host, web.port), family=socket.AF_INET6 if is_v6 else socket.AF_INET)
    except OSError as error:
        raise InputError(
            f"cannot listen on {web.host} port {web.port} ({error.strerror}): choose another with --port"
        ) from None
    # Connections inherit this. Without it, each answer's body waits 40 ms for the client to acknowledge the headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener, f"http://{f'[{web.host}]' if is_v6 else web.host}:{listener.getsockname()[1]}/"


async def serve(app: FastAPI, listener: socket.socket, stop: asyncio.Event) -> None:
    server = _Server(
        uvicorn.Config(app, log_level="warning", access_log=False, lifespan="off", timeout_graceful_shutdown=5)
    )
    serving = asyncio.create_task(server.serve([listener]))
    await asyncio.wait([serving, asyncio.create_task(stop.wait())], return_when=asyncio.FIRST_COMPLETED)
    server.should_exit = True
    await serving
