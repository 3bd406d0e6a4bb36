import numpy as np
import pytest
import torch

from tests.helpers.audio import OTHER_REFERENCE_PATH, REFERENCE_PATH
from vchub.dsp.f0_tracking import track_f0
from vchub.dsp.f0_transform import F0Stats
from vchub.dsp.loudness import compute_frame_power
from vchub.dsp.retiming import interpolate_frames
from vchub.systems.myna.dataset import sample_myna_batch
from vchub.training.feature_cache import cache_features


@pytest.fixture(scope="module")
def speakers(tmp_path_factory):
    corpus = {"first": [REFERENCE_PATH], "second": [OTHER_REFERENCE_PATH]}
    cache_directory = tmp_path_factory.mktemp("features")
    return cache_features(corpus, cache_directory, torch.device("cpu"), 0, requires_f0=True)


@pytest.fixture(scope="module", params=range(3))
def batch(speakers, request):
    return sample_myna_batch(speakers, np.random.default_rng(request.param), 32, 0, 0.7)


def compute_amplitudes(waveform):
    return compute_frame_power(waveform).view(-1, 2).mean(1, keepdim=True) ** 0.25


def test_source_positions_align_the_source_with_the_target(batch):
    for source, positions, target in zip(
        batch.source, batch.source_positions, batch.target, strict=True
    ):
        aligned = interpolate_frames(compute_amplitudes(source), positions)
        assert np.corrcoef(aligned[:, 0], compute_amplitudes(target)[:, 0])[0, 1] > 0.75


def test_f0_follows_the_speed_change(batch):
    for target, f0_hz in zip(batch.target, batch.target_f0_hz, strict=True):
        expected = track_f0(target)
        is_voiced = (expected > 0) & (f0_hz > 0)
        assert (f0_hz / expected)[is_voiced].median() == pytest.approx(1, abs=0.01)


def test_converted_f0_has_the_previous_speaker_voicing_and_the_prompt_median(batch):
    assert torch.equal(batch.converted_f0_hz > 0, batch.target_f0_hz.roll(1, 0) > 0)
    for converted, prompt in zip(batch.converted_f0_hz, batch.prompt_f0_hz, strict=True):
        expected = F0Stats.from_f0(prompt).median
        assert F0Stats.from_f0(converted).median == pytest.approx(expected, abs=0.01)
