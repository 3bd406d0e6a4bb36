import sys

import pytest
import torch

from vchub.training import feature_cache
from vchub.training.corpus import read_corpus
from vchub.training.feature_cache import cache_features

CPU = torch.device("cpu")


@pytest.fixture
def corpus(data_directory):
    return read_corpus(data_directory)


@pytest.mark.skipif(sys.platform != "linux", reason="workers are forked")
def test_workers_extract_the_same_waveform_and_f0_as_one_process(
    corpus, tmp_path, monkeypatch, caplog
):
    speakers_by_worker_count = {}
    for count in (0, 2):
        monkeypatch.setattr(feature_cache, "count_forkable_workers", lambda count=count: count)
        speakers_by_worker_count[count] = cache_features(
            corpus, tmp_path / str(count), CPU, 0, requires_f0=True
        )
    assert caplog.text.count("broken.wav") == 2
    assert [speaker.name for speaker in speakers_by_worker_count[2]] == list(corpus)
    for expected, actual in zip(*speakers_by_worker_count.values(), strict=True):
        span = (0, expected.frame_count)
        # The number of threads changes rounding.
        torch.testing.assert_close(
            actual.read_waveform(*span), expected.read_waveform(*span), rtol=0, atol=1e-4
        )
        torch.testing.assert_close(
            actual.read_f0(*span), expected.read_f0(*span), rtol=0, atol=0.01
        )
        assert actual.read_f0(10, 25).tolist() == actual.read_f0(*span)[20:70].tolist()


def test_complete_file_serves_a_request_for_f0(corpus, cache_directory):
    complete_speakers = cache_features(corpus, cache_directory, CPU)
    speakers = cache_features(corpus, cache_directory, CPU, 0, requires_f0=True)
    assert [speaker.path for speaker in speakers] == [speaker.path for speaker in complete_speakers]
    assert speakers[0].content_variant_count == 0


def test_file_without_f0_does_not_serve_a_request_for_f0(corpus, tmp_path):
    cache_features(corpus, tmp_path, CPU, 0)
    speaker = cache_features(corpus, tmp_path, CPU, 0, requires_f0=True)[0]
    f0_hz = speaker.read_f0(0, speaker.frame_count)
    assert len(f0_hz) == 2 * speaker.frame_count
    assert 80 < f0_hz[f0_hz > 0].median() < 180
