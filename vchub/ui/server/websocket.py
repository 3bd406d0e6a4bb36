"""The WebSocket endpoint for live conversion.

The client sends {"ticket", "rate"} as JSON, then binary frames: a 32-bit position, counted in
microphone samples, followed by the 16-bit samples from that position. Converted frames have the
same layout, each with the position of its input. Every other message from the server is JSON:
{"chunk"} once, {"dropped", "load"} every second, and {"error"} before it closes.
"""

import asyncio
import contextlib
import json
import secrets
import struct
import threading
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from cachetools import TTLCache
from starlette.routing import WebSocketRoute
from starlette.status import WS_1008_POLICY_VIOLATION
from starlette.websockets import WebSocket, WebSocketDisconnect

from vchub.api.streaming import decode_pcm16, encode_pcm16
from vchub.errors import ErrorCode, VchubError
from vchub.ui.server.middleware import identify_client
from vchub.ui.server.rate_limit import RateLimiter
from vchub.ui.server.state import AppState

if TYPE_CHECKING:
    from vchub.systems.streaming import LiveStream

WEBSOCKET_PATH = "/live"
MAX_STREAMS = 4
MAX_MESSAGE_BYTES = 1 << 18  # Fits the longest chunk at the highest sample rate.
MAX_TICKETS = 256
TICKET_TTL_SECONDS = 120
HANDSHAKE_TIMEOUT_SECONDS = 5
IDLE_TIMEOUT_SECONDS = 15
MAX_BACKLOG_SECONDS = 0.06  # Or two chunks, if that is more. Older audio is dropped.
STATS_INTERVAL_SECONDS = 1
FRAME_HEADER = struct.Struct("<I")
POSITION_MODULUS = 1 << 32
BYTES_PER_SAMPLE = 2

type StreamFactory = Callable[[int], LiveStream]  # Takes the client's sample rate.


class StreamingEndpoint:
    """Issues single-use tickets, and serves a stream on each connection that presents one."""

    def __init__(self, state: AppState) -> None:
        self._state = state
        self.route = WebSocketRoute(WEBSOCKET_PATH, self._handle_connection)
        self._tickets: TTLCache[str, StreamFactory] = TTLCache(MAX_TICKETS, TICKET_TTL_SECONDS)
        self._ticket_lock = threading.Lock()
        self._connected_client_ids: list[str] = []  # One entry for each connection.

    def issue_ticket(self, create_stream: StreamFactory) -> str:
        """Return a ticket for one stream, so that the socket never names a file or a system."""
        ticket = secrets.token_urlsafe()
        with self._ticket_lock:
            self._tickets[ticket] = create_stream
        return ticket

    async def _handle_connection(self, websocket: WebSocket) -> None:
        if not (_is_same_origin(websocket) and await websocket.app.is_authenticated(websocket)):
            await websocket.close(WS_1008_POLICY_VIOLATION)
            return
        client_id = identify_client(websocket.scope)
        self._connected_client_ids.append(client_id)
        try:
            await websocket.accept()
            self._check_stream_limits(client_id)
            stream = await self._redeem_ticket(websocket)
            await _StreamSession(websocket, stream, client_id, self._state.rate_limiter).run()
        except VchubError as error:
            with contextlib.suppress(WebSocketDisconnect, RuntimeError):
                await websocket.send_json({"error": self._state.redactor.redact_error(error)})
                await websocket.close(WS_1008_POLICY_VIOLATION)
        except WebSocketDisconnect:
            pass
        finally:
            self._connected_client_ids.remove(client_id)

    def _check_stream_limits(self, client_id: str) -> None:
        if len(self._connected_client_ids) > MAX_STREAMS:
            raise VchubError(
                f"The server is at its limit of {MAX_STREAMS} active streams. Retry later.",
                code=ErrorCode.LIMIT_EXCEEDED,
            )
        limits = self._state.limits
        if self._connected_client_ids.count(client_id) > limits.streams_each:
            raise VchubError(
                f"You have too many active streams ({limits.format_setting('streams_each')}). "
                "Stop one first.",
                code=ErrorCode.LIMIT_EXCEEDED,
            )

    async def _redeem_ticket(self, websocket: WebSocket) -> LiveStream:
        try:
            handshake = json.loads(await _receive_message(websocket, HANDSHAKE_TIMEOUT_SECONDS))
            with self._ticket_lock:
                create_stream = self._tickets.pop(handshake["ticket"])
            sample_rate = handshake["rate"]
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            raise VchubError("The stream has no valid ticket; press Start again.") from error
        return await asyncio.to_thread(create_stream, sample_rate)


class _StreamSession:
    """One connection's tasks.

    Receiving never waits for conversion, so a backlog builds up here, where it can be dropped,
    and not in the network's buffers.
    """

    def __init__(
        self, websocket: WebSocket, stream: LiveStream, client_id: str, rate_limiter: RateLimiter
    ) -> None:
        self._websocket = websocket
        self._stream = stream
        self._client_id = client_id
        self._rate_limiter = rate_limiter
        self._frames: deque[bytes] = deque()
        self._queued_samples = 0
        self._dropped_samples = 0
        self._frame_available = asyncio.Event()

    async def run(self) -> None:
        """Serve the stream until one of its tasks raises, and propagate that exception."""
        chunk_samples = round(self._stream.chunk_seconds * self._stream.rate)
        await self._websocket.send_json({"chunk": chunk_samples})
        coroutines = self._receive_frames(), self._convert_frames(), self._send_stats()
        tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
        try:
            finished_tasks, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            finished_tasks.pop().result()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _receive_frames(self) -> None:
        max_samples = max(MAX_BACKLOG_SECONDS, 2 * self._stream.chunk_seconds) * self._stream.rate
        while True:
            frame = await _receive_message(self._websocket, IDLE_TIMEOUT_SECONDS)
            if (
                isinstance(frame, str)
                or len(frame) % BYTES_PER_SAMPLE != 0
                or not 0 < _count_samples(frame) <= max_samples
            ):
                raise VchubError("The stream sent a malformed frame.")
            self._frames.append(frame)
            self._queued_samples += _count_samples(frame)
            while self._queued_samples > max_samples:
                self._dropped_samples += _count_samples(self._pop_frame())
            self._frame_available.set()

    async def _convert_frames(self) -> None:
        while True:
            while not self._frames:
                self._frame_available.clear()
                await self._frame_available.wait()
            frame = self._pop_frame()
            with self._rate_limiter.meter_work(self._client_id):
                input_samples = decode_pcm16(frame[FRAME_HEADER.size :])
                output_samples = await asyncio.to_thread(self._stream.push, input_samples)
            input_end = FRAME_HEADER.unpack_from(frame)[0] + _count_samples(frame)
            output_start = input_end - self._stream.buffered_samples - len(output_samples)
            header = FRAME_HEADER.pack(output_start % POSITION_MODULUS)
            await self._websocket.send_bytes(header + encode_pcm16(output_samples))

    async def _send_stats(self) -> None:
        while True:
            await asyncio.sleep(STATS_INTERVAL_SECONDS)
            dropped_seconds = self._dropped_samples / self._stream.rate
            real_time_factor = self._stream.latency.real_time_factor
            await self._websocket.send_json({"dropped": dropped_seconds, "load": real_time_factor})

    def _pop_frame(self) -> bytes:
        frame = self._frames.popleft()
        self._queued_samples -= _count_samples(frame)
        return frame


def _count_samples(frame: bytes) -> int:
    return (len(frame) - FRAME_HEADER.size) // BYTES_PER_SAMPLE


async def _receive_message(websocket: WebSocket, timeout_seconds: float) -> bytes | str:
    try:
        async with asyncio.timeout(timeout_seconds):
            message = await websocket.receive()
    except TimeoutError as error:
        raise VchubError(
            f"The stream timed out: no audio arrived for {timeout_seconds} seconds."
        ) from error
    if message["type"] == "websocket.disconnect":
        raise WebSocketDisconnect
    return message.get("bytes") or message.get("text") or b""


def _is_same_origin(websocket: WebSocket) -> bool:
    """Check the Origin header, since CORS does not cover WebSockets. Only browsers send it."""
    headers = websocket.headers
    if "origin" not in headers:
        return True
    forwarded_host = headers.get("x-forwarded-host", "").split(",")[0].strip()
    try:
        origin_host = urlsplit(headers["origin"]).netloc
    except ValueError:
        return False
    return origin_host != "" and origin_host in (headers.get("host"), forwarded_host)
