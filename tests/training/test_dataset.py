import sys

import pytest
import torch

from vchub.training.corpus import read_corpus
from vchub.training.dataset import BatchDataset
from vchub.training.feature_cache import cache_features
from vchub.training.speaker_encoder import SpeakerEncoderObjective, SpeakerEncoderTrainingConfig


@pytest.mark.skipif(sys.platform != "linux", reason="workers are forked")
def test_prefetched_batches_equal_serial_batches(data_directory, tmp_path):
    speakers = cache_features(read_corpus(data_directory), tmp_path, torch.device("cpu"), 0)
    objective = SpeakerEncoderObjective(SpeakerEncoderTrainingConfig(width=64, blocks=1, batch=4))
    dataset = BatchDataset(objective, speakers, seed=3, process_index=0)
    expected = list(dataset.iterate_batches(range(2, 6), worker_count=0))
    actual = list(dataset.iterate_batches(range(2, 6), worker_count=2))
    assert len(expected) == 4
    assert not torch.equal(expected[0].log_mels, expected[1].log_mels)
    # A worker has one thread, which changes rounding in the log-mel.
    torch.testing.assert_close(actual, expected, rtol=0, atol=0.01)
