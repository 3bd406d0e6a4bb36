"""The `train` command."""

import argparse
from typing import Any

import vchub
from vchub.cli.arguments import Command
from vchub.errors import VchubError
from vchub.utils.strings import parse_assignments


def _add_train_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("system", help="the system or shared model to train")
    parser.add_argument(
        "--data",
        required=True,
        metavar="TABLE_OR_DIR",
        help="a table with the columns path and speaker, or a directory with one per speaker",
    )
    parser.add_argument(
        "-o", "--output", required=True, metavar="DIR", help="the directory for weights and state"
    )
    parser.add_argument("--steps", metavar="N", help="short for --set steps=N")
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="override a hyperparameter, such as width=384",
    )
    parser.add_argument(
        "--with",
        dest="auxiliary_data",
        action="append",
        default=[],
        metavar="NAME=PATH",
        help="auxiliary training data, such as rooms=DIR",
    )
    parser.add_argument(
        "--preset", metavar="NAME", help="a named set of hyperparameters, such as a model size"
    )
    parser.add_argument("--init", metavar="DIR_OR_REPO", help="initialize from these weights")
    parser.add_argument(
        "--features", metavar="DIR", help="the feature cache (default: DIR/features)"
    )


def _execute_train(arguments: argparse.Namespace) -> None:
    overrides: dict[str, Any] = parse_assignments(arguments.set, "--set", allow_repeats=True)
    if arguments.steps is not None:
        overrides["steps"] = arguments.steps
    keywords: dict[str, Any] = {
        "data": arguments.data,
        "output": arguments.output,
        "init": arguments.init,
        "features": arguments.features,
        "preset": arguments.preset,
        "device": arguments.device,
        "materials": parse_assignments(
            arguments.auxiliary_data, "--with", "NAME=PATH", allow_repeats=True
        ),
    }
    if reserved_names := overrides.keys() & {"system", *keywords}:
        raise VchubError(f"There is no training setting {min(reserved_names)}; see vchub train -h.")
    print(vchub.train(arguments.system, **overrides, **keywords))


COMMANDS = (
    Command(
        "train",
        "Train a system's weights. Repeat the command to resume.",
        _execute_train,
        _add_train_arguments,
    ),
)
