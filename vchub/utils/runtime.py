"""Process-wide interpreter settings for vchub's own processes. The library never applies them."""

import atexit
import contextlib
import gc
import os
import sys
from collections.abc import Iterator

OPENMP_SPIN_COUNT = 3000
GC_ALLOCATION_THRESHOLD = 50_000


def configure_runtime() -> None:
    """Tune OpenMP and the garbage collector. Call this before importing PyTorch."""
    # PyTorch's idle threads spin on Linux, which makes it tens of times slower on a busy machine.
    os.environ.setdefault("GOMP_SPINCOUNT", str(OPENMP_SPIN_COUNT))
    # Importing PyTorch and Gradio allocates many long-lived objects, which the default threshold
    # would scan repeatedly.
    gc.set_threshold(GC_ALLOCATION_THRESHOLD)
    atexit.register(_skip_final_garbage_collection)


@contextlib.contextmanager
def freeze_new_objects() -> Iterator[None]:
    """Pause garbage collection for a large import, and exempt its objects from later scans."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _skip_final_garbage_collection() -> None:
    # Triton, which transformers imports, reports uncollected objects as leaks.
    if "triton" not in sys.modules:
        gc.freeze()
