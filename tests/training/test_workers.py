import os
import sys

import pytest
import torch

from vchub import VchubError
from vchub.audio.repairs import collect_warnings, report_warning
from vchub.training.workers import run_in_workers

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="workers are forked")


def test_workers_are_single_threaded_and_report_warnings_to_the_parent():
    def report_process(item):
        report_warning(f"{item} {torch.get_num_threads()} {os.getpid() == parent_pid}")

    parent_pid = os.getpid()
    completions = []
    random_state = torch.get_rng_state()
    with collect_warnings() as messages:
        run_in_workers(report_process, "abc", 2, lambda: completions.append(None))
    assert sorted(messages) == ["a 1 False", "b 1 False", "c 1 False"]
    assert len(completions) == 3
    assert torch.equal(torch.get_rng_state(), random_state)


@pytest.mark.parametrize("worker_count", [0, 2])
def test_error_keeps_its_message(worker_count):
    def reject_item(item):
        raise VchubError(f"Cannot write {item}.")

    with pytest.raises(VchubError, match=r"^Cannot write [ab]\.$"):
        run_in_workers(reject_item, "ab", worker_count, lambda: None)
