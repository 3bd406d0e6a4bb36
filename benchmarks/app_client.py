"""Starts the app in a subprocess, and sends it a page's requests without the cost of a browser."""

import json
import os
import re
import secrets
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import httpx

APP_SCRIPT = Path(__file__).parents[1] / "app.py"
REQUEST_TIMEOUT_SECONDS = 600


class Server(NamedTuple):
    """A running app, and the directory that holds its voices, votes and uploads."""

    url: str
    pid: int
    directory: Path


@contextmanager
def run_server(
    directory: Path, *flags: str, script: Path = APP_SCRIPT, **environment: str
) -> Iterator[Server]:
    """Run `script` with `flags` and the extra `environment`, keeping its data in `directory`."""
    data_paths = {
        "VCHUB_HOME": str(directory / "home"),
        "GRADIO_TEMP_DIR": str(directory / "cache"),
    }
    with subprocess.Popen(
        [sys.executable, script, "--no-browser", *flags],
        cwd=directory,
        env=os.environ | data_paths | environment,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            yield Server(parse_server_url(process.stdout.readline()), process.pid, directory)
        finally:
            process.terminate()


def parse_server_url(output_line: str) -> str:
    """Return the URL in the first line that the app prints."""
    match = re.search(r"http\S+", output_line)
    if match is None:
        raise RuntimeError(f"The app did not start. Its first line was {output_line!r}.")
    return match[0]


class AppClient:
    """One session of the app. It addresses a component by its `elem_id`, or else by its label.

    Args:
        url: The app's URL.
        ip_address: The client address to send in X-Forwarded-For, as a local proxy would.
    """

    def __init__(self, url: str, ip_address: str | None = None) -> None:
        self.headers = {"X-Forwarded-For": ip_address} if ip_address else {}
        self.http = httpx.Client(
            base_url=url, headers=self.headers, timeout=REQUEST_TIMEOUT_SECONDS, trust_env=False
        )
        self.session_hash = secrets.token_hex(6)
        config = self.http.get("config").json()
        self.props_by_id = {
            component["id"]: component["props"] for component in config["components"]
        }
        self._events = [event for event in config["dependencies"] if event["backend_fn"]]

    def get_props(self, name: str) -> dict[str, Any]:
        """Return the initial properties of the first component with this name."""
        return next(
            props
            for component_id, props in self.props_by_id.items()
            if self._get_name(component_id) == name
        )

    def list_choices(self, name: str) -> list[str]:
        """Return the values that a dropdown or a radio group offers."""
        return [value for _, value in self.get_props(name)["choices"]]

    def find_event(self, trigger_name: str) -> dict[str, Any]:
        """Return the first server-side event that the named component triggers."""
        return next(
            event
            for event in self._events
            if any(self._get_name(target_id) == trigger_name for target_id, _ in event["targets"])
        )

    def upload_file(self, path: Path) -> dict[str, Any]:
        """Upload a file, and return the input value that refers to it."""
        with path.open("rb") as file:
            response = self.http.post("gradio_api/upload", files={"files": (path.name, file)})
        return make_file_data(response.raise_for_status().json()[0])

    def download_file(self, file: dict[str, Any] | str) -> bytes:
        """Return the contents of an output value or of a relative URL."""
        url = file if isinstance(file, str) else f"gradio_api/file={file['path']}"
        return self.http.get(url).raise_for_status().content

    def start_event(self, trigger_name: str, values: dict[str, Any] | None = None) -> None:
        """Submit an event. Paths in `values` are uploaded, and other inputs keep their defaults."""
        self._current_event = self.find_event(trigger_name)
        overrides = {name: self._upload_paths(value) for name, value in (values or {}).items()}
        input_ids = self._current_event["inputs"]
        input_names = [self._get_name(component_id) for component_id in input_ids]
        if unknown_names := overrides.keys() - set(input_names):
            raise LookupError(f"{trigger_name} takes {input_names}, and not {unknown_names}")
        body = {
            "data": [
                overrides.get(name, self.props_by_id[component_id].get("value"))
                for name, component_id in zip(input_names, input_ids, strict=True)
            ],
            "fn_index": self._current_event["id"],
            "session_hash": self.session_hash,
        }
        self.http.post("gradio_api/queue/join", json=body).raise_for_status()

    def wait_for_outputs(self) -> dict[str, Any]:
        """Wait for the submitted event to end, and return each output's final value by name."""
        query = {"session_hash": self.session_hash}
        with self.http.stream("GET", "gradio_api/queue/data", params=query) as stream:
            lines = [line.removeprefix("data:") for line in stream.iter_lines() if line]
        result = next(
            message for message in map(json.loads, lines) if message["msg"] == "process_completed"
        )
        if not result["success"]:
            raise RuntimeError(f"The event failed: {result['output']}")
        outputs = zip(self._current_event["outputs"], result["output"]["data"], strict=True)
        return {
            self._get_name(component_id): _unwrap_update(value) for component_id, value in outputs
        }

    def run_event(self, trigger_name: str, values: dict[str, Any] | None = None) -> dict[str, Any]:
        """Submit an event as `start_event` does, and return its outputs."""
        self.start_event(trigger_name, values)
        return self.wait_for_outputs()

    def _get_name(self, component_id: int) -> str:
        props = self.props_by_id.get(component_id, {})
        return props.get("elem_id") or props.get("label") or str(component_id)

    def _upload_paths(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._upload_paths(item) for item in value]
        return self.upload_file(value) if isinstance(value, Path) else value


def make_file_data(server_path: str) -> dict[str, Any]:
    """Return the input value with which a page refers to a file on the server."""
    return {"path": server_path, "meta": {"_type": "gradio.FileData"}}


def get_error_text(outputs: dict[str, Any]) -> str:
    """Return the text of the alerts in an event's outputs, or "" if there are none."""
    page_html = " ".join(value for value in outputs.values() if isinstance(value, str))
    return " ".join(re.findall(r'role="alert">(.*?)</div>', page_html, re.DOTALL))


def _unwrap_update(value: Any) -> Any:
    is_update = isinstance(value, dict) and value.get("__type__") == "update"
    return value.get("value") if is_update else value
