"""Low-level access to a running app: incomplete uploads and its WebSocket."""

import contextlib
import http.client
from urllib.parse import urlsplit

import psutil
from websockets.sync.client import connect

MULTIPART_HEADER = b'--b\r\nContent-Disposition: form-data; name="files"; filename="a.wav"\r\n\r\n'


def list_partial_uploads(server):
    """Return unfinished uploads: the non-empty files directly in the served directory.

    Gradio also leaves an empty file there for each value of a `gr.File` input.
    """
    paths = server.directory.glob("cache/*/served/*")
    return [path for path in paths if path.is_file() and _has_contents(path)]


def _has_contents(path):
    try:
        return path.stat().st_size > 0
    except FileNotFoundError:  # The server has just deleted it.
        return False


def send_chunk(connection, contents):
    """Send one chunk of a body with chunked transfer encoding."""
    connection.send(b"%x\r\n%b\r\n" % (len(contents), contents))


def start_upload(server, byte_count, headers=None):
    """Send the first `byte_count` bytes of an upload, and return the open connection."""
    connection = http.client.HTTPConnection(urlsplit(server.url).netloc, timeout=60)
    connection.putrequest("POST", "/gradio_api/upload")
    connection.putheader("Content-Type", "multipart/form-data; boundary=b")
    connection.putheader("Transfer-Encoding", "chunked")
    for name, value in (headers or {}).items():
        connection.putheader(name, value)
    connection.endheaders()
    send_chunk(connection, MULTIPART_HEADER + bytes(byte_count))
    return connection


def connect_websocket(server, **options):
    """Open the server's streaming WebSocket."""
    return connect(server.url.replace("http", "ws") + "live", proxy=None, **options)


def find_plugin_processes(server, script_name):
    """Return the server's child processes that run `script_name`."""
    processes = []
    for child in psutil.Process(server.pid).children():
        with contextlib.suppress(psutil.NoSuchProcess):
            if script_name in child.cmdline():
                processes.append(child)
    return processes
