"""The terminal's progress bar."""

from collections.abc import Iterator
from contextlib import contextmanager

from vchub.utils.progress import ProgressCallback

BAR_FORMAT = "{desc:<24}{percentage:3.0f}% {bar:30} {elapsed}"


@contextmanager
def show_progress_bar() -> Iterator[ProgressCallback]:
    """Yield a callback that draws a bar if standard error is a terminal, and erase it on exit."""
    from tqdm import tqdm
    from tqdm.contrib.logging import logging_redirect_tqdm

    with (
        tqdm(total=1, bar_format=BAR_FORMAT, leave=False, disable=None, miniters=0) as bar,
        logging_redirect_tqdm(),  # Log messages get their own lines, above the bar.
    ):

        def update_bar(fraction: float, stage: str) -> None:
            bar.set_description_str(stage, refresh=False)
            bar.update(fraction - bar.n)

        yield update_bar
