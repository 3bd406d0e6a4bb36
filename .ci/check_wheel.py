"""Check that a wheel holds the package, samples and suites, and works outside the clone."""

import os
import subprocess
import sys
import tempfile
import zipfile

PACKAGED_DIRECTORIES = ("vchub", "samples", "eval")
SMOKE_TEST_CODE = """
import os, vchub
from vchub.evaluation.cases import read_cases
from vchub.evaluation.suites.suite import SUITES_DIRECTORY, Suite

cases = read_cases(Suite.find("samples").cases, needs_reference=True)
assert os.path.samefile(SUITES_DIRECTORY, "vchub/eval")
assert cases[0].source.resolve().is_relative_to(os.getcwd())
assert "myna" in vchub.report(SUITES_DIRECTORY / "librispeech" / "results").table.index
"""


def check_wheel(wheel_path: str) -> None:
    """Exit with an error unless the wheel has exactly the tracked files, and they work."""
    listing = subprocess.check_output(
        ["git", "ls-files", "-z", *PACKAGED_DIRECTORIES], encoding="utf-8"
    )
    expected = {f"vchub/{name.removeprefix('vchub/')}" for name in listing.split("\0") if name}
    with zipfile.ZipFile(wheel_path) as wheel, tempfile.TemporaryDirectory() as directory:
        actual = {name for name in wheel.namelist() if ".dist-info/" not in name}
        if actual != expected:
            missing, unexpected = sorted(expected - actual), sorted(actual - expected)
            sys.exit(f"The wheel lacks {missing}, and has the untracked files {unexpected}.")
        wheel.extractall(directory)
        command = [sys.executable, "-c", SMOKE_TEST_CODE]
        subprocess.run(command, cwd=os.path.realpath(directory), check=True)
    print(f"The wheel has its {len(actual)} files, in {os.path.getsize(wheel_path) / 1e6:.0f} MB.")


if __name__ == "__main__":
    check_wheel(sys.argv[1])
