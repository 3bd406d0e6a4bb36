"""Binding a server's TCP socket."""

import contextlib
import socket

from vchub.errors import VchubError

DEFAULT_PORTS = range(7860, 7960)


def bind_socket(host: str, port: int | None) -> socket.socket:
    """Return a listening socket on `port`, or if that is None on the first free default port.

    Raises:
        VchubError: No port could be bound.
    """
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    for candidate_port in DEFAULT_PORTS if port is None else [port]:
        with contextlib.suppress(OSError, OverflowError):
            server_socket = socket.create_server((host.strip("[]"), candidate_port), family=family)
            # With Nagle's algorithm, a response body waits some 40 ms for its headers' ACK.
            server_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return server_socket
    address = host if port is None else f"{host}:{port}"
    raise VchubError(f"Cannot serve on {address}: it is in use or is not this computer's.")
