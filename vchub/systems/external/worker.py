"""A worker process that calls one function for each JSON request line on standard input.

Usage: python worker.py MODULE:FUNCTION IMPORT_PATHS_AS_JSON

A request is `[directory, keyword_arguments]`. The worker reports its outcome by creating a marker
in that directory. It runs in the plugin's interpreter, which may be old and may not have vchub.
"""

import importlib
import json
import os
import shutil
import sys
import traceback
from functools import reduce
from typing import Any, Dict  # noqa: UP035  (`dict[...]` needs Python 3.9.)

SUCCESS_MARKER = "done"
FAILURE_MARKER = "failed"
MAX_TRACEBACK_FRAMES = 5


def call_function(qualified_name: str, arguments: Dict[str, Any]) -> None:  # noqa: UP006
    """Call "module:function". If it returns a path instead of writing `output`, copy that file."""
    module_name, _, attribute_path = qualified_name.partition(":")
    function: Any = reduce(getattr, attribute_path.split("."), importlib.import_module(module_name))
    result = function(**arguments)
    if isinstance(result, (str, os.PathLike)) and not os.path.exists(arguments["output"]):
        shutil.copyfile(result, arguments["output"])


def main() -> None:
    """Serve requests until standard input closes."""
    # The function gets an empty standard input, so that it cannot consume the next request.
    requests = os.fdopen(os.dup(0), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    qualified_name = sys.argv[1]
    sys.path[:1] = json.loads(sys.argv[2])  # Replaces this script's own directory.
    del sys.argv[1:]
    for line in requests:
        directory, arguments = json.loads(line)
        try:
            call_function(qualified_name, arguments)
            marker = SUCCESS_MARKER
        except Exception:
            traceback.print_exc(-MAX_TRACEBACK_FRAMES)
            marker = FAILURE_MARKER
        sys.stdout.flush()
        sys.stderr.flush()
        os.mkdir(os.path.join(directory, marker))


if __name__ == "__main__":
    main()
