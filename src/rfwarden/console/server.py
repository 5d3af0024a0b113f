"""Runs the console in a thread beside the sensor."""

import ipaddress
import os
import secrets
import socket
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import uvicorn

from rfwarden.console.routes import application
from rfwarden.core.address import host_and_port
from rfwarden.core.errors import InputError
from rfwarden.live.board import Board

OPTION = "--console-address"
MOST_CONNECTIONS = 64
"""A browser opens up to six."""
STOP_WAIT_S = 2.0


@contextmanager
def serving(board: Board, address: str = "127.0.0.1:8765") -> Iterator[str]:
    """Yields the page's URL, which holds the token. Port 0 picks a free port."""
    token = secrets.token_urlsafe(24)
    namer = ThreadPoolExecutor(1, "naming")
    config = uvicorn.Config(
        application(board, token, namer),
        lifespan="off",
        ws="none",
        log_config=None,
        log_level="critical",
        access_log=False,
        server_header=False,
        proxy_headers=False,
        limit_concurrency=MOST_CONNECTIONS,
    )
    server = uvicorn.Server(config)
    with _listen(address) as listener:
        url = f"http://{_authority(listener)}/#{token}"
        thread = threading.Thread(target=server.run, args=([listener],), name="console", daemon=True)
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = server.force_exit = True
            thread.join(STOP_WAIT_S)
            namer.shutdown(wait=False, cancel_futures=True)


def _listen(address: str) -> socket.socket:
    try:
        host, port = host_and_port(address, lowest_port=0)
    except ValueError as error:
        raise InputError(OPTION, f"{address!r} is not an address", "Give HOST:PORT, such as 127.0.0.1:8765") from error
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError, ValueError) as error:
        number = getattr(error, "errno", None) or 0
        reason = os.strerror(number) if number > 0 else "no such host"
        remedy = "Give an address of this machine and a free port, or port 0 for any"
        raise InputError(OPTION, f"cannot listen on {address} ({reason})", remedy) from error


def _authority(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    everywhere = ipaddress.ip_address(host).is_unspecified
    if listener.family == socket.AF_INET6:
        return f"[{'::1' if everywhere else host}]:{port}"
    return f"{'127.0.0.1' if everywhere else host}:{port}"
