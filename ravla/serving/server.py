"""A policy behind openpi's websocket protocol.

An event loop talks to all clients and never runs the model. One worker thread does, for each request in turn.
"""

import asyncio
import logging
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from http import HTTPStatus
from typing import Any, Self

from websockets import CloseCode, ConnectionClosed, Request, Response, State
from websockets.asyncio.server import ServerConnection, serve

from ravla.core.errors import MessageError, RavlaError, ServerError
from ravla.policy.policy import Policy
from ravla.serving import wire
from ravla.serving.access import ServerLimits, check_exposure, refusal
from ravla.serving.local import LocalPolicy
from ravla.serving.presets import find_preset
from ravla.serving.reply import SILENCE_S

MAX_REFUSAL = 4000  # characters
log = logging.getLogger(__name__)
_socket_log = logging.getLogger(f"{__name__}.sockets")
_socket_log.setLevel(logging.WARNING)  # below this, websockets logs every health check


class Server:
    """Serves in the background inside a `with` block. Port 0 takes a free one, which `port` and `url` then give."""

    def __init__(
        self,
        policy: Policy,
        host: str = "127.0.0.1",
        port: int = 8000,
        *,
        api_key: str | None = None,
        preset: str | None = None,
        instruction: str | None = None,
        silence_s: float = SILENCE_S,
        limits: ServerLimits | None = None,
    ) -> None:
        check_exposure(host, api_key)
        self.policy, self.host, self.port, self.limits = policy, host, port, limits or ServerLimits()
        self._api_key, self._preset = api_key, find_preset(preset)
        self._preset.check(policy.buffer.spec)
        self._new_actor = lambda: LocalPolicy(policy, instruction, silence_s)
        self._admitted: set[ServerConnection] = set()

    @property
    def url(self) -> str:
        return f"ws://[{self.host}]:{self.port}" if ":" in self.host else f"ws://{self.host}:{self.port}"

    def __enter__(self) -> Self:
        self._worker = ThreadPoolExecutor(1, "ravla-policy")
        self._stop: Future[None] = Future()
        listening: Future[int] = Future()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._listen(listening)), daemon=True)
        try:
            self._worker.submit(self._new_actor().warm_up).result()
            self._thread.start()
            self.port = listening.result()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set_result(None)
        if self._thread.is_alive():
            self._thread.join()
        self._worker.shutdown()

    def wait(self) -> None:
        """Block until the process is interrupted."""
        while self._thread.is_alive():
            time.sleep(0.5)

    async def _listen(self, listening: "Future[int]") -> None:
        try:
            server = await serve(
                self._converse,
                self.host,
                self.port,
                process_request=self._admit,
                compression=None,
                server_header=None,
                max_size=self.limits.message_bytes,
                max_queue=1,
                open_timeout=self.limits.patience_s,
                ping_interval=self.limits.patience_s,
                ping_timeout=self.limits.patience_s,
                close_timeout=1,
                logger=_socket_log,
            )
        except Exception as error:
            listening.set_exception(ServerError(f"Cannot listen on {self.url}: {error}. Try another --host or --port."))
            return
        listening.set_result(next(iter(server.sockets)).getsockname()[1])
        await asyncio.wrap_future(self._stop)
        server.close()
        with suppress(TimeoutError):  # a client that never finishes its handshake is not waited for
            await asyncio.wait_for(server.wait_closed(), 2)

    def _admit(self, connection: ServerConnection, request: Request) -> Response | None:
        if request.path.partition("?")[0] == "/healthz":
            return connection.respond(HTTPStatus.OK, "OK\n")
        self._admitted = {other for other in self._admitted if other.state is not State.CLOSED}
        refused = refusal(request.headers, self._api_key)
        if not refused and len(self._admitted) >= self.limits.connections:
            advice = "Close one, or raise --max-connections."
            refused = HTTPStatus.SERVICE_UNAVAILABLE, f"All {self.limits.connections} connections are in use. {advice}"
        if refused:
            log.warning("Refused a connection: %s", refused[1])
            return connection.respond(refused[0], f"{refused[1]}\n")
        self._admitted.add(connection)
        return None

    async def _converse(self, connection: ServerConnection) -> None:
        with suppress(ConnectionClosed):
            try:
                await self._answer_requests(connection)
            except MessageError as error:
                await self._refuse(connection, str(error))
                await connection.close(CloseCode.POLICY_VIOLATION, "malformed or slow message")
            except ConnectionClosed:
                raise
            except Exception as error:
                log.exception("A request failed: %r", error)
                await self._send(connection, "The server failed on this request. Its log has the cause.")
                await connection.close(CloseCode.INTERNAL_ERROR, "internal error")

    async def _answer_requests(self, connection: ServerConnection) -> None:
        actor = self._new_actor()
        metadata = {"robot": actor.spec.to_dict(), "method": self.policy.method, "preset": self._preset.name}
        await self._send(connection, wire.encode(metadata))
        previous: dict[str, float] = {}
        while True:
            content = await self._receive(connection)
            began = time.perf_counter()
            request = wire.decode(content)
            try:
                reply = await asyncio.wrap_future(self._worker.submit(self._answer, request, actor))
            except RavlaError as error:  # the connection stays, so that the same request works once it is taught
                await self._refuse(connection, str(error))
                continue
            reply["server_timing"] = {"infer_ms": _ms_since(began), **previous}
            await self._send(connection, wire.encode(reply))
            previous = {"prev_total_ms": _ms_since(began)}

    def _answer(self, request: dict[str, Any], actor: LocalPolicy) -> dict[str, Any]:
        began = time.perf_counter()
        return self._preset.answer(request, actor) | {"policy_timing": {"infer_ms": _ms_since(began)}}

    async def _receive(self, connection: ServerConnection) -> bytes | str:
        """The next message. A client may be idle for any time, but not in the middle of a message."""
        parts = connection.recv_streaming()
        first, rest = await anext(parts), bytearray()
        try:
            async with asyncio.timeout(self.limits.patience_s):
                async for part in parts:
                    rest += part.encode() if isinstance(part, str) else part
        except TimeoutError as error:
            raise MessageError(
                f"The message was not finished in {self.limits.patience_s:g} s. Send it whole."
            ) from error
        return first if isinstance(first, str) or not rest else first + rest

    async def _refuse(self, connection: ServerConnection, reason: str) -> None:
        reason = reason[:MAX_REFUSAL].encode(errors="backslashreplace").decode()
        log.warning("Refused a request: %s", reason)
        await self._send(connection, reason)

    async def _send(self, connection: ServerConnection, message: bytes | str) -> None:
        try:
            async with asyncio.timeout(self.limits.patience_s):
                await connection.send(message)
        except TimeoutError:
            log.warning("Dropped a client that took no reply for %g s.", self.limits.patience_s)
            connection.transport.abort()
            await connection.wait_closed()


def _ms_since(began: float) -> float:
    return 1000 * (time.perf_counter() - began)
