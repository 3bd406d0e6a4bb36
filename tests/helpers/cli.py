"""An in-process runner for the command line, which saves a subprocess's imports."""

import contextlib
import io
import logging
import os
import subprocess
from unittest import mock

from vchub.cli import main


def run_cli(*arguments, cwd=None, stdin=b"", **environment):
    """Run `vchub ARGUMENTS` in `cwd` with `environment` set, and return a `CompletedProcess`.

    Signals, file descriptors and variables that libraries read on import need a real subprocess.
    """
    arguments = [str(argument) for argument in arguments]
    stdout = io.TextIOWrapper(io.BytesIO(), encoding="utf-8", write_through=True)
    stderr = io.StringIO()
    with (
        contextlib.chdir(cwd or os.getcwd()),
        mock.patch.dict(os.environ, {name: str(value) for name, value in environment.items()}),
        mock.patch("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin), encoding="utf-8")),
        contextlib.redirect_stdout(stdout),
        contextlib.redirect_stderr(stderr),
        reset_logging(),
    ):
        try:
            returncode = main(arguments)
        except SystemExit as exit_request:  # From argparse.
            returncode = exit_request.code
    stdout_text = stdout.buffer.getvalue().decode(errors="replace").replace(os.linesep, "\n")
    return subprocess.CompletedProcess(arguments, returncode, stdout_text, stderr.getvalue())


@contextlib.contextmanager
def reset_logging():
    """Remove pytest's log handlers, as in a new process, and restore the configuration on exit."""
    loggers = [logging.getLogger(), logging.getLogger("vchub")]
    saved_states = [(logger.handlers, logger.level, logger.propagate) for logger in loggers]
    for logger in loggers:
        logger.handlers = []
    try:
        yield
    finally:
        for logger, (handlers, level, propagate) in zip(loggers, saved_states, strict=True):
            logger.handlers = handlers
            logger.propagate = propagate
            logger.setLevel(level)
