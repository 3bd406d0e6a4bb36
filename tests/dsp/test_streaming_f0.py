"""The causal F0 tracker."""

import torch

from tests.helpers.audio import SOURCE_PATH, load_waveform
from vchub.dsp.f0_tracking import track_f0
from vchub.dsp.streaming_f0 import F0_DELAY_FRAMES, StreamingF0Tracker

CHUNK_SAMPLES = 320


def test_streaming_f0_agrees_with_offline_f0():
    waveform = load_waveform(SOURCE_PATH)
    waveform = waveform[: len(waveform) // CHUNK_SAMPLES * CHUNK_SAMPLES]
    tracker = StreamingF0Tracker()
    delayed_f0_hz = torch.cat([tracker.track(chunk) for chunk in waveform.split(CHUNK_SAMPLES)])
    actual = delayed_f0_hz[F0_DELAY_FRAMES:]
    expected = track_f0(waveform)[:-F0_DELAY_FRAMES]
    assert torch.isclose(actual, expected, rtol=0.02).float().mean() > 0.93
