"""Training batches by step index, sampled in this process or prefetched by worker processes."""

import os
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, override

import numpy as np
import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader, Dataset

from vchub.training.feature_cache import CachedSpeaker
from vchub.training.objective import Objective

MAX_WORKER_COUNT = 16


@dataclass(frozen=True)
class BatchDataset(Dataset[Any]):
    """Batches seeded by their step, so a resumed run gets the batches of an uninterrupted one.

    `process_index` is None for validation, whose batches are equal in every process.
    """

    objective: Objective[Any]
    speakers: Sequence[CachedSpeaker]
    seed: int
    process_index: int | None = None

    @override
    def __getitem__(self, index: int) -> Any:
        entropy = [self.seed, index]
        if self.process_index is not None:
            entropy.append(self.process_index)
        rng = np.random.default_rng(entropy)
        torch.manual_seed(int(rng.integers(1 << 62)))
        return self.objective.sample_batch(self.speakers, rng)

    def iterate_batches(self, steps: range, worker_count: int) -> Iterable[Any]:
        """Return the batches of `steps` in order. `worker_count` changes only their rounding."""
        if not worker_count:
            return (self[step] for step in steps)
        return DataLoader(
            self, None, sampler=steps, num_workers=worker_count, multiprocessing_context="fork"
        )


def get_worker_count(objective: Objective[Any], accelerator: Accelerator) -> int:
    """Return 0 on a CPU, whose cores the network needs, and where fork is unavailable or unsafe."""
    if sys.platform != "linux" or accelerator.device.type == "cpu":
        return 0
    if not objective.supports_prefetch:
        return 0
    cores_per_process = len(os.sched_getaffinity(0)) // accelerator.num_processes
    return min(MAX_WORKER_COUNT, max(0, cores_per_process - 1))
