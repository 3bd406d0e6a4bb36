"""`app.py`, with a samples leaderboard that benchmarks one system instead of all of them."""

import sys
from pathlib import Path

from vchub.cli import main
from vchub.utils.runtime import configure_runtime

if __name__ == "__main__":
    configure_runtime()
    from vchub.ui.tabs import leaderboard

    leaderboard.SAMPLES_SUITE_DIRECTORY = Path(__file__).with_name("small_suite")
    sys.exit(main(["serve", *sys.argv[1:]]))
