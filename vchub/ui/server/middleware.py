"""ASGI middleware that rejects requests by origin, route, size and rate before Gradio runs."""

import contextlib
import ipaddress
import json
import os
import re
from collections.abc import Iterator
from http import HTTPStatus
from pathlib import Path
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from vchub.errors import VchubError
from vchub.ui.server.limits import BYTES_PER_MB
from vchub.ui.server.state import AppState
from vchub.ui.server.validation import EventInputs

API_PREFIX = "/gradio_api/"
SESSION_HASH_PATTERN = re.compile(r"[\w-]{1,64}")  # Bounded, since Gradio never frees one.
EVENT_ROUTE_PATTERN = re.compile(r"queue/join|run/\w+/?")
# Gradio's other routes fetch URLs, run FFmpeg or write files for any caller.
ALLOWED_ROUTE_PATTERN = re.compile(
    rf"{EVENT_ROUTE_PATTERN.pattern}|queue/data|cancel|reset/?"
    rf"|heartbeat/{SESSION_HASH_PATTERN.pattern}|upload|upload_progress"
    r"|file=(?!\s*[a-zA-Z][\w+.-]+:).+|info/?|app_id/?|theme\.css"
)
# These deliver the results of earlier requests, so they are exempt from the rate limit.
RESULT_ROUTE_PREFIXES = ("file=", "queue/data")
ARENA_VISIT_PATH = "/listen/arena/visit"
ARENA_VISIT_WEIGHT = 30  # In requests. Each visit stores a session permanently.
LOOPBACK_ORIGIN_PATTERN = re.compile(
    r"(https?://)?(127\.0\.0\.1|([\w-]+\.)*localhost|\[::1\])(:\d+)?"
)
PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-real-ip", "x-forwarded-host")
MULTIPART_OVERHEAD_MB = 0.1
IPV6_PREFIX_BITS = 64  # A subscriber is assigned a whole network of this prefix length.
LOCAL_ONLY_MESSAGE = (
    "This vchub server accepts only local requests. To share it through a proxy or a tunnel, start "
    "it with --public, or with --no-public if every visitor may use your saved voices."
)


def identify_client(scope: Scope) -> str:
    """Return the client's IPv4 address or IPv6 network. A session would be free to replace."""
    host = scope["client"][0] if scope.get("client") else ""
    with contextlib.suppress(ValueError):
        address = ipaddress.IPv6Address(host)
        network = ipaddress.IPv6Network((address, IPV6_PREFIX_BITS), strict=False)
        return str(address.ipv4_mapped or network)
    return host


class RequestGuardMiddleware:
    """Enforces the route allowlist, size limits and rate limits on HTTP requests.

    It sets `request.state.client_id`, and for a Gradio event also `request.state.event_inputs`.

    Args:
        app: The wrapped application.
        state: The server's state.
        is_local_only: Whether to reject requests that name another host or came through a proxy.
    """

    def __init__(self, app: ASGIApp, state: AppState, is_local_only: bool) -> None:
        self._app = app
        self._state = state
        self._is_local_only = is_local_only

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Forward the request, or respond with an error."""
        if scope["type"] != "http":  # A WebSocket needs a ticket, which is issued over HTTP.
            return await self._app(scope, receive, send)
        request = Request(scope, receive)
        response: Response
        if self._is_local_only and not _is_local_request(request):
            response = PlainTextResponse(LOCAL_ONLY_MESSAGE, HTTPStatus.FORBIDDEN)
            return await response(scope, receive, send)
        request.state.client_id = identify_client(scope)
        try:
            receive = await self._admit_request(request)
            if scope["path"].endswith(f"{API_PREFIX}upload"):
                return await self._forward_upload(scope, receive, send)
        except HTTPException as error:
            response = JSONResponse({"detail": error.detail}, error.status_code)
            return await response(scope, receive, send)
        except VchubError as error:
            response = JSONResponse({"error": str(error)}, HTTPStatus.TOO_MANY_REQUESTS)
            return await response(scope, receive, send)
        except ClientDisconnect:
            return None
        return await self._app(scope, receive, send)

    async def _admit_request(self, request: Request) -> Receive:
        """Check the request, and return the channel from which the app may read its body."""
        path = request.scope["path"]
        _, api_prefix, route = path.partition(API_PREFIX)
        if api_prefix:
            if not ALLOWED_ROUTE_PATTERN.fullmatch(route):
                raise HTTPException(HTTPStatus.NOT_FOUND)
            if not route.startswith(RESULT_ROUTE_PREFIXES):
                self._state.rate_limiter.charge_request(request.state.client_id)
        elif path.endswith(ARENA_VISIT_PATH):
            self._state.rate_limiter.charge_request(request.state.client_id, ARENA_VISIT_WEIGHT)
        if route == "upload":
            return self._limit_upload(request)
        receive = _limit_body_size(request, self._state.limits.table_mb, "The request")
        if EVENT_ROUTE_PATTERN.fullmatch(route):
            return await self._admit_event(request, receive)
        return receive

    async def _admit_event(self, request: Request, receive: Receive) -> Receive:
        """Parse an event's body, and return a channel that replays it."""
        body = await Request(request.scope, receive).body()
        try:
            event = json.loads(body)
            request.state.event_inputs = self._parse_event_inputs(list(event["data"]))
            if not SESSION_HASH_PATTERN.fullmatch(event["session_hash"]):
                raise ValueError("session_hash is invalid.")
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            raise HTTPException(HTTPStatus.BAD_REQUEST, "The request is malformed.") from error
        # Otherwise the handler's thread could see a partially initialized torch module.
        if not self._state.torch_imported.is_set():
            await run_in_threadpool(self._state.torch_imported.wait)
        buffered_messages = [{"type": "http.request", "body": body}]

        async def replay_body() -> Message:
            return buffered_messages.pop() if buffered_messages else await receive()

        return replay_body

    def _parse_event_inputs(self, values: list[Any]) -> EventInputs:
        files = [Path(path) for path in _find_file_paths(values)]
        served_directory = self._state.storage.served_directory
        for path in files:
            # Gradio would download a URL, and would accept the directory of all clients' uploads.
            is_upload = path.is_absolute() and path.resolve().is_relative_to(served_directory)
            if not is_upload or os.path.isdir(path):
                raise HTTPException(
                    HTTPStatus.BAD_REQUEST, "That file was not uploaded here; upload it again."
                )
        texts = [str(value) for value in values if value and not any(_find_file_paths(value))]
        return EventInputs(files, texts)

    def _limit_upload(self, request: Request) -> Receive:
        """Return a channel that enforces `upload_mb` and charges the storage quotas."""
        receive = _limit_body_size(request, self._state.limits.upload_mb, "The upload")
        rate_limiter = self._state.rate_limiter

        async def receive_and_charge() -> Message:
            message = await receive()
            try:
                rate_limiter.check_storage(request.state.client_id)
            except VchubError as error:
                raise HTTPException(HTTPStatus.TOO_MANY_REQUESTS, str(error)) from error
            rate_limiter.charge_storage(request.state.client_id, len(message.get("body", b"")))
            return message

        return receive_and_charge

    async def _forward_upload(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Pass an upload to Gradio, and have it delete the partial file if the upload fails.

        Gradio deletes a partial file only after a MultiPartException, so it receives one for
        either error below, and its response to that is discarded.

        Raises:
            HTTPException: The upload exceeds a limit.
            ClientDisconnect: The connection was closed midway.
        """
        errors: list[Exception] = []

        async def receive_or_abort() -> Message:
            try:
                message = await receive()
                if message["type"] == "http.disconnect":
                    raise ClientDisconnect
            except (HTTPException, ClientDisconnect) as error:
                errors.append(error)
                raise MultiPartException("The upload was aborted.") from error
            return message

        async def send_unless_aborted(message: Message) -> None:
            if not errors:
                await send(message)

        await self._app(scope, receive_or_abort, send_unless_aborted)
        if errors:
            raise errors[0]


def _find_file_paths(value: Any) -> Iterator[str]:
    """Yield every "path" in a JSON value, at any depth."""
    if isinstance(value, dict):
        if "path" in value:
            yield value["path"]
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _find_file_paths(item)


def _is_local_request(request: Request) -> bool:
    headers = request.headers
    if any(headers.get(name) for name in PROXY_HEADERS):
        return False
    origins = [headers[name] for name in ("host", "origin") if name in headers]
    return all(LOOPBACK_ORIGIN_PATTERN.fullmatch(origin) for origin in origins)


def _limit_body_size(request: Request, max_mb: float, subject: str) -> Receive:
    """Reject a body by its Content-Length, or else as soon as more than `max_mb` has arrived."""
    size_error = HTTPException(
        HTTPStatus.CONTENT_TOO_LARGE, f"{subject} is over the limit of {max_mb:g} MB."
    )
    remaining_bytes = (max_mb + MULTIPART_OVERHEAD_MB) * BYTES_PER_MB
    if int(request.headers.get("content-length", 0)) > remaining_bytes:
        raise size_error

    async def receive() -> Message:
        nonlocal remaining_bytes
        message = await request.receive()
        remaining_bytes -= len(message.get("body", b""))
        if remaining_bytes < 0:
            raise size_error
        return message

    return receive
