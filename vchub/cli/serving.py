"""The `serve` command, and the server arguments that `listen` shares."""

import argparse

import vchub
from vchub.cli.arguments import Command
from vchub.utils.runtime import freeze_new_objects


def add_address_arguments(parser: argparse.ArgumentParser) -> None:
    """Add `--host` and `--port`."""
    parser.add_argument(
        "--host",
        default="127.0.0.1",
        help="the address to bind (default: %(default)s, local connections only)",
    )
    parser.add_argument("--port", type=int, help="default: the first free port from 7860")


def add_records_argument(parser: argparse.ArgumentParser) -> None:
    """Add `--records`."""
    parser.add_argument(
        "--records",
        metavar="DIR",
        help="persistent storage with one file per vote, for a host whose disk is ephemeral",
    )


def _add_serve_arguments(parser: argparse.ArgumentParser) -> None:
    add_address_arguments(parser)
    parser.add_argument(
        "--memory-gb",
        type=float,
        metavar="N",
        help="the model cache's memory budget (default: a quarter of the total)",
    )
    parser.add_argument(
        "--public",
        action=argparse.BooleanOptionalAction,
        help="apply strict input limits and rate limits, and disable saved voices "
        "(default: on with a login or a non-local --host)",
    )
    parser.add_argument("--no-browser", action="store_true", help="do not open a browser")
    parser.add_argument(
        "--results",
        action="extend",
        nargs="+",
        default=[],
        metavar="RUN",
        help="add these runs to the Leaderboard tab",
    )
    parser.add_argument(
        "--tests",
        action="extend",
        nargs="+",
        default=[],
        metavar="TEST",
        help="show these listening tests; with a login, also serve their pages",
    )
    add_records_argument(parser)


def _execute_serve(arguments: argparse.Namespace) -> None:
    with freeze_new_objects():
        serve = vchub.serve  # Imports Gradio.
    serve(
        host=arguments.host,
        port=arguments.port,
        device=arguments.device,
        browser=not arguments.no_browser,
        results=arguments.results,
        memory_gb=arguments.memory_gb,
        tests=arguments.tests,
        records=arguments.records,
        public=arguments.public,
    )


COMMANDS = (Command("serve", "Start the web app.", _execute_serve, _add_serve_arguments),)
