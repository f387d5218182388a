"""The listening socket, and connections that slow or silent clients cannot use up."""

import errno
import gc
import os
import signal
import socket
import threading
from asyncio import TimerHandle, Transport
from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from mdc_lightning.errors import InputError, check
from mdc_lightning.serving.uploads import UPLOAD_SECONDS

_MAX_CONNECTIONS = 512  # Half of the files that Linux usually lets a process open.
_CLIENT_SECONDS = UPLOAD_SECONDS + 10  # So that a slow upload gets its 408 first.
_HEADER_BYTES = 64 << 10
_BODY_PER_FRAMING_BYTE = 8
_STOP_SECONDS = 20


class Connection(HttpToolsProtocol):
    """Adds what uvicorn leaves to a proxy: limits on a client's time and headers, and on the number of clients.

    At that number, a new connection takes the place of the one that has kept the server waiting longest.
    """

    _timer: TimerHandle

    def connection_made(self, transport: Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._expect_request()
        self._check_time()
        if len(self.connections) > _MAX_CONNECTIONS:
            waiting = [own for own in cast(set[Connection], self.connections) if not own._awaits_answer()]
            min(waiting, key=lambda own: own._since)._drop()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        self._received += len(data)
        super().data_received(data)
        # What is not body is headers, or the few bytes around each chunk.
        if self._received - self._body > _HEADER_BYTES + self._body // _BODY_PER_FRAMING_BYTE:
            self.send_400_response("The headers are too large.")

    def on_body(self, body: bytes) -> None:
        self._body += len(body)
        super().on_body(body)

    def on_response_complete(self) -> None:
        self._expect_request()
        super().on_response_complete()

    def shutdown(self) -> None:
        """Answer the requests that have arrived, but wait for no upload."""
        if self.cycle and self.cycle.more_body:
            self._drop()
        else:
            super().shutdown()

    def _expect_request(self) -> None:
        self._since, self._received, self._body = self.loop.time(), 0, 0

    def _awaits_answer(self) -> bool:
        """Whether the next move is the server's."""
        cycle = self.cycle
        return bool(cycle) and not (cycle.more_body or cycle.response_started or self.flow.write_paused)

    def _check_time(self) -> None:
        if self._awaits_answer():
            self._since = self.loop.time()
        left = self._since + _CLIENT_SECONDS - self.loop.time()
        if left > 0:
            self._timer = self.loop.call_later(left, self._check_time)
        else:
            self._drop()

    def _drop(self) -> None:
        self.connections.discard(self)
        self.transport.abort()


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """As uvicorn's, but a signal is how a server is meant to end, so it is not raised again afterwards."""
        is_main = threading.current_thread() is threading.main_thread()
        signals = (signal.SIGINT, signal.SIGTERM) if is_main else ()
        before = {number: signal.signal(number, self.handle_exit) for number in signals}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)


def listen(host: str, port: int) -> socket.socket:
    """Take a port. With 0, the system chooses one."""
    check(0 <= port <= 65535, f"--port is {port}; give a number up to 65535, or 0 for any free port.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    address = "127.0.0.1" if host.lower() == "localhost" else host
    try:
        listener = socket.create_server((address, port), family=family)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise InputError(f"Port {port} is in use on {host}. Stop what uses it, or give another --port.") from None
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address"
        raise InputError(f"Cannot listen on {host}, port {port} ({reason}). Give another --host or --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def address_of(listener: socket.socket) -> str:
    """What a client calls the server."""
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def server_for(app: ASGIApp) -> uvicorn.Server:
    """A server that has yet to run."""
    config = uvicorn.Config(
        app,
        http=Connection,
        ws="none",
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_graceful_shutdown=_STOP_SECONDS,
    )
    return _Server(config)


def run(app: ASGIApp, listener: socket.socket) -> None:
    """Serve until Ctrl-C or SIGTERM."""
    gc.freeze()  # Each full collection would stop all requests to go through the libraries' objects.
    try:
        server_for(app).run([listener])
    finally:
        gc.unfreeze()
