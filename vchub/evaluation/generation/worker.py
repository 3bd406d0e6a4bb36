"""The child process that runs one system for `bench`: `python -P worker.py REQUEST_JSON`.

It is run by path, and imports vchub only after it has adopted the parent's `sys.path`. Passing that
in PYTHONPATH would also change the imports of a plugin's own interpreter.
"""

import json
import sys
from dataclasses import dataclass


@dataclass(frozen=True)
class WorkerRequest:
    """The system to run. Every field is JSON, and is valid on another machine of a cluster.

    Attributes:
        system: The system's name.
        task: The task's name.
        options: The value of each of the system's options.
        weights: A directory that replaces the system's weights.
        device: A torch device name, or "auto".
        plugin_files: The TOML files that declare the system, if it is a plugin.
    """

    system: str
    task: str
    options: dict[str, float]
    weights: str | None
    device: str
    plugin_files: list[str]


def run_request(request: WorkerRequest, table_path: str, output_directory: str) -> int:
    """Generate the pending outputs, print any error to stderr, and return the exit status."""
    from vchub.utils.runtime import configure_runtime

    configure_runtime()  # Must precede the import of torch.

    from vchub.errors import VchubError
    from vchub.evaluation.generation.runner import run
    from vchub.registry import add_plugins
    from vchub.utils.signals import Terminated, raise_on_termination

    try:
        with raise_on_termination():
            for path in request.plugin_files:
                add_plugins(path)
            run(
                table_path,
                output_directory,
                system=request.system,
                task=request.task,
                weights=request.weights,
                device=request.device,
                resume=True,
                own_process=True,
                **request.options,  # type: ignore[arg-type]
            )
    except VchubError as error:
        print(error, file=sys.stderr)
        return 1
    except KeyboardInterrupt, Terminated:
        print("Cancelled.", file=sys.stderr)
        return 1
    return 0


def main() -> int:
    """Run the request that `launcher.run_in_subprocess` serialized into the first argument."""
    message = json.loads(sys.argv[1])
    sys.path[:] = message["import_paths"]
    request = WorkerRequest(**message["request"])
    return run_request(request, message["table_path"], message["output_directory"])


if __name__ == "__main__":
    sys.exit(main())
