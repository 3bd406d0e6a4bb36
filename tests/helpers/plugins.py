"""Builders of plugin files and of the small programs that they declare."""

import json
import sys
import textwrap
import time

import psutil

from vchub import add_plugins

COPY_PROGRAM = "import shutil, sys; shutil.copy(sys.argv[1], sys.argv[2])"
SCRIPT_HEADER = "import csv, json, os, shutil, subprocess, sys, time\n"
EXIT_TIMEOUT_SECONDS = 5


def format_toml(value):
    if isinstance(value, dict):
        pairs = [f"{key} = {format_toml(item)}" for key, item in value.items()]
        return "{" + ", ".join(pairs) + "}"
    return json.dumps(value)


def write_plugin_file(directory, **declarations):
    """Write `plugins.toml` with a system for each keyword, and return its path."""
    path = directory / "plugins.toml"
    lines = [f"{name} = {format_toml(keys)}\n" for name, keys in declarations.items()]
    path.write_text("[systems]\n" + "".join(lines))
    return path


def write_script(directory, name, code, *arguments):
    """Write `code` after `SCRIPT_HEADER` to `name`.py, and return the command that runs it."""
    (directory / f"{name}.py").write_text(SCRIPT_HEADER + textwrap.dedent(code))
    return [sys.executable, f"{name}.py", *arguments]


def make_copy_plugin():
    """Return the declaration of a command that copies its source to its output."""
    return {"command": [sys.executable, "-c", COPY_PROGRAM, "{source}", "{output}"]}


def add_script_plugin(directory, code, arguments=("{source}", "{output}"), **keys):
    """Register the system "mine", a command that runs `code` with `arguments`."""
    command = write_script(directory, "model", code, *arguments)
    add_plugins(write_plugin_file(directory, mine={"command": command, **keys}))


def wait_for_exit(pid):
    """Return whether the process exits, or becomes a zombie, within `EXIT_TIMEOUT_SECONDS`."""
    deadline = time.monotonic() + EXIT_TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        try:
            if psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
                return True
        except psutil.NoSuchProcess:
            return True
        time.sleep(0.05)
    return False
