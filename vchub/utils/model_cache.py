"""An LRU cache of loaded models with a memory budget."""

import contextlib
import functools
import gc
import logging
import math
import os
import sys
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from types import FunctionType, ModuleType
from typing import Any

import psutil

from vchub.errors import VchubError

BUDGET_VARIABLE = "VCHUB_MEMORY_GB"
DEFAULT_BUDGET_FRACTION = 0.25  # Of the memory that this process may use.
BYTES_PER_GB = 1e9

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Entry:
    model: Any
    initial_bytes: int
    measure_growth: Callable[[Any], int] | None
    is_auxiliary: bool

    @property
    def size_bytes(self) -> int:
        if self.measure_growth is None:
            return self.initial_bytes
        return self.initial_bytes + self.measure_growth(self.model)


class ModelCache:
    """A thread-safe cache that evicts the least recently used models when it exceeds its budget.

    Eviction only drops the cache's reference, so a model in use is freed when that use ends.

    Args:
        budget_bytes: The limit on the tensors and arrays of all entries. None selects
            `VCHUB_MEMORY_GB`, or else `DEFAULT_BUDGET_FRACTION` of the process's memory limit.
        max_entries: The limit on the number of entries.
    """

    def __init__(self, budget_bytes: float | None = None, max_entries: float = math.inf) -> None:
        self._budget_bytes = budget_bytes
        self._max_entries = max_entries
        self._entries: OrderedDict[Hashable, _Entry] = OrderedDict()  # Least recently used first.
        self._loading_keys: set[Hashable] = set()
        self._condition = threading.Condition()

    def __contains__(self, key: Hashable) -> bool:
        """Return whether `key` is loaded, without marking it as used."""
        with self._condition:
            return key in self._entries

    @property
    def size_bytes(self) -> int:
        """The memory that all entries occupy."""
        with self._condition:
            return sum(entry.size_bytes for entry in self._entries.values())

    def get_budget_bytes(self) -> float:
        """Return the budget. Raise `VchubError` if `VCHUB_MEMORY_GB` applies and is invalid."""
        if self._budget_bytes is not None:
            return self._budget_bytes
        if budget_gb := os.environ.get(BUDGET_VARIABLE, "").strip():
            return _parse_budget(budget_gb)
        return _get_memory_limit() * DEFAULT_BUDGET_FRACTION

    def set_budget_gb(self, budget_gb: float | str | None) -> None:
        """Set the budget, or restore the default if `budget_gb` is None."""
        self._budget_bytes = None if budget_gb is None else _parse_budget(str(budget_gb).strip())

    def is_over_budget(self) -> bool:
        """Return whether the entries exceed the budget, as a single large model can."""
        return self.size_bytes > self.get_budget_bytes()

    def get_or_load[Model](
        self,
        key: Hashable,
        load: Callable[[], Model],
        measure_growth: Callable[[Model], int] | None = None,
        *,
        is_auxiliary: bool = False,
    ) -> Model:
        """Return the cached model, or call `load`. Concurrent callers for `key` wait for one load.

        Args:
            key: Identifies the model, with everything that affects how it is loaded.
            load: Returns the model. If it raises, nothing is cached.
            measure_growth: Returns the bytes that the model has allocated since it was loaded.
            is_auxiliary: True for a small network that other models call. Loading it evicts
                nothing, so that it cannot displace its caller.
        """
        with self._condition:
            self._condition.wait_for(lambda: key not in self._loading_keys)
            if key in self._entries:
                self._entries.move_to_end(key)
                return self._entries[key].model
            self._loading_keys.add(key)
        try:
            if not is_auxiliary:
                # A model that exceeds the budget by itself must not stay beside the next one.
                self.evict_to_budget(keep_latest=False)
            start_time = time.perf_counter()
            model = load()
            entry = _Entry(model, measure_tensor_bytes(model), measure_growth, is_auxiliary)
            logger.info(
                "Loaded %s (%.1f MB) in %.1f s.",
                type(model).__name__,
                entry.initial_bytes / 1e6,
                time.perf_counter() - start_time,
            )
            with self._condition:
                self._entries[key] = entry
        finally:
            with self._condition:
                self._loading_keys.remove(key)
                self._condition.notify_all()
        if not is_auxiliary:
            self.evict_to_budget()
        return model

    def evict_to_budget(self, keep_latest: bool = True) -> None:
        """Evict entries, least recently used first, until the cache is within its limits.

        With `keep_latest`, the most recently used model that is not auxiliary always stays.
        """
        with self._condition:
            sizes = {key: entry.size_bytes for key, entry in self._entries.items()}
            excess_bytes = sum(sizes.values()) - self.get_budget_bytes()
            was_over_budget = excess_bytes > 0
            primary_keys = [key for key in sizes if not self._entries[key].is_auxiliary]
            if keep_latest and primary_keys:
                del sizes[primary_keys[-1]]
            for key, size_bytes in sizes.items():
                if excess_bytes <= 0 and len(self._entries) <= self._max_entries:
                    break
                logger.info("Evicting %s.", type(self._entries[key].model).__name__)
                del self._entries[key]
                excess_bytes -= size_bytes
        if was_over_budget and sizes:
            gc.collect()  # Networks contain reference cycles.

    def clear(self) -> None:
        """Remove all entries."""
        with self._condition:
            self._entries.clear()


MODEL_CACHE = ModelCache()  # Shared by the systems and judges of this process.


def cache_model[**Arguments, Model](load: Callable[Arguments, Model]) -> Callable[Arguments, Model]:
    """Cache the loader of a small shared network in `MODEL_CACHE`, by its hashable arguments."""

    @functools.wraps(load)
    def get_or_load(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Model:
        key = (load, args, tuple(kwargs.items()))
        return MODEL_CACHE.get_or_load(key, lambda: load(*args, **kwargs), is_auxiliary=True)

    return get_or_load


def measure_tensor_bytes(model: object) -> int:
    """Return the total size of the tensors and arrays that are reachable from `model`."""
    # Deferred, so that the app can validate its budget before torch is loaded.
    from numpy import ndarray
    from torch import Tensor

    visited_ids = {id(model)}
    stack: list[Any] = [model]
    total_bytes = 0
    while stack:
        item = stack.pop()
        # Not isinstance, which reads `__class__` and so triggers lazy proxy objects.
        if issubclass(type(item), (Tensor, ndarray)):
            total_bytes += item.nbytes
        elif not issubclass(type(item), (type, ModuleType, FunctionType)):
            for referent in gc.get_referents(item):
                if id(referent) not in visited_ids:
                    visited_ids.add(id(referent))
                    stack.append(referent)
    return total_bytes


def _parse_budget(budget_gb: str) -> float:
    """Convert a decimal number of GB to bytes."""
    if not budget_gb.replace(".", "", 1).isdecimal():
        raise VchubError(
            f"The memory budget must be a number of GB, such as 2.5, not {budget_gb!r}."
        )
    return float(budget_gb) * BYTES_PER_GB


def _get_memory_limit() -> int:
    """Return the Dask worker's memory limit in bytes if there is one, else the physical memory."""
    if distributed := sys.modules.get("distributed"):  # Slow to import; a worker already has.
        with contextlib.suppress(ValueError):  # This thread is not running a Dask task.
            if limit := distributed.get_worker().memory_manager.memory_limit:
                return int(limit)
    return psutil.virtual_memory().total
