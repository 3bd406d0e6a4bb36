"""Selecting and normalizing the speech of a voice's clips."""

import numpy as np
import pytest

from tests.helpers.audio import (
    OTHER_REFERENCE_PATH,
    REFERENCE_PATH,
    compute_band_envelopes,
    make_noise,
    measure_semitone_shift,
)
from vchub import Audio, VchubError, read_audio
from vchub.api.reference import MAX_REFERENCE_SECONDS, extract_reference_speech
from vchub.dsp.constants import SAMPLE_RATE


def read_samples(path):
    return read_audio(path).resample(SAMPLE_RATE).samples


def test_all_clips_are_used_at_one_loudness(source_audio):
    quiet_clip = Audio(read_samples(OTHER_REFERENCE_PATH) / 100, SAMPLE_RATE)
    speech = extract_reference_speech([source_audio, quiet_clip], lambda: None)
    assert speech.rate == source_audio.rate
    assert speech.seconds == pytest.approx(source_audio.seconds + quiet_clip.seconds, abs=1)
    first_clip_rms = speech.samples[: 4 * source_audio.rate].std()
    second_clip_rms = speech.samples[-8 * source_audio.rate :].std()
    assert first_clip_rms / second_clip_rms == pytest.approx(1, abs=0.3)


def test_long_reference_is_trimmed_to_its_cleanest_speech():
    clean_speech = np.tile(read_samples(REFERENCE_PATH), 8)
    other_speech = np.tile(read_samples(OTHER_REFERENCE_PATH), 8)
    noisy_speech = other_speech + make_noise(len(other_speech) / SAMPLE_RATE, 0.02).samples
    silence = np.zeros(30 * SAMPLE_RATE)
    segments = [make_noise(30, 0.05).samples, noisy_speech, silence, clean_speech, noisy_speech]
    speech = extract_reference_speech([Audio(np.concatenate(segments), SAMPLE_RATE)], lambda: None)
    assert 0.9 * MAX_REFERENCE_SECONDS < speech.seconds <= MAX_REFERENCE_SECONDS
    assert abs(measure_semitone_shift(speech, REFERENCE_PATH)) < 0.5
    # The noise floors, in the highest band.
    noisy_floor_db = compute_band_envelopes(Audio(noisy_speech, SAMPLE_RATE))[:, -1].min()
    assert compute_band_envelopes(speech)[:, -1].quantile(0.1) < noisy_floor_db - 6


@pytest.mark.parametrize("clip_count", [14, 26])
def test_many_clips_are_trimmed_to_the_maximum_duration(source_audio, clip_count):
    speech = extract_reference_speech([source_audio] * clip_count, lambda: None)
    assert 0.9 * MAX_REFERENCE_SECONDS < speech.seconds <= MAX_REFERENCE_SECONDS


def test_reference_just_under_the_minimum_is_not_reported_as_meeting_it():
    speech = read_samples(OTHER_REFERENCE_PATH)[SAMPLE_RATE:]
    with pytest.raises(VchubError, match=r"too short \(0\.9999 s; the minimum is 1 s\)"):
        extract_reference_speech([Audio(speech[: SAMPLE_RATE - 1], SAMPLE_RATE)], lambda: None)
    # One second holds 31 whole VAD frames, which are 0.992 s.
    with pytest.raises(VchubError, match=r"too little speech \(0\.9[69] s; the minimum is 1 s\)"):
        extract_reference_speech([Audio(speech[:SAMPLE_RATE], SAMPLE_RATE)], lambda: None)
