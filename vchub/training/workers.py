"""Running independent CPU tasks in forked, single-threaded worker processes."""

import gc
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch.utils.data import DataLoader, Dataset

from vchub.audio.repairs import collect_warnings, report_warning
from vchub.errors import VchubError


def count_forkable_workers() -> int:
    """Return the number of usable cores, or 0 where fork is unavailable or unsafe."""
    return (os.process_cpu_count() or 0) if sys.platform == "linux" else 0


def run_in_workers[Item](
    function: Callable[[Item], None],
    items: Sequence[Item],
    worker_count: int,
    report_completion: Callable[[], object],
) -> None:
    """Call `function` on each of `items`, which idle workers take in order.

    `DataLoader` provides the workers. It limits each to one PyTorch thread, detects a killed
    worker, and stops the workers when this process is interrupted or killed.

    Args:
        function: In a worker, it must not use an accelerator. Its calls of `report_warning` are
            repeated in this process.
        items: They are inherited by the workers, and need not be picklable.
        worker_count: The most processes to fork. With fewer than 2, this process does the work.
        report_completion: Called in this process after each item.

    Raises:
        VchubError: The first one that `function` raises.
    """

    def run_task(item: Item) -> tuple[list[str], VchubError | None]:
        with collect_warnings() as messages:
            try:
                function(item)
            except VchubError as error:  # DataLoader would put a traceback in its message.
                return messages, error
        return messages, None

    results: Any = map(run_task, items)
    worker_count = min(worker_count, len(items))
    if worker_count > 1:
        results = DataLoader(
            cast("Dataset[Item]", items),
            batch_size=None,
            collate_fn=cast("Any", run_task),
            num_workers=worker_count,
            multiprocessing_context="fork",
            worker_init_fn=_freeze_inherited_objects,
            prefetch_factor=1,
            in_order=False,
            generator=torch.Generator(),  # The default one's state must not depend on the cache.
        )
    for messages, error in results:
        for message in messages:
            report_warning(message)
        if error is not None:
            raise error
        report_completion()


def _freeze_inherited_objects(worker_index: int) -> None:
    """Keep the garbage collector from copying the parent's pages or freeing its CUDA objects."""
    gc.freeze()
