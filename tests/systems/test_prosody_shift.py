"""The prosody-shift baseline."""

import json

import numpy as np
import pytest

from tests.helpers.audio import measure_level_db, measure_semitone_shift
from vchub import Audio, convert
from vchub.systems.prosody_shift import OFFSETS_PATH, ProsodyOffsets


@pytest.mark.parametrize(
    ("requested_emotion", "label", "strength"), [(" Anger", "angry", 1), ("SAD", "sad", 2)]
)
def test_f0_duration_and_gain_follow_the_stored_offsets(
    source_audio, requested_emotion, label, strength
):
    offsets = ProsodyOffsets(**json.loads(OFFSETS_PATH.read_bytes())["emotions"][label])
    source = Audio(source_audio.samples / 10, source_audio.rate)  # Leaves headroom for the gain.
    output = convert(source, system="prosody-shift", emotion=requested_emotion, strength=strength)

    semitones = measure_semitone_shift(source, output)
    assert semitones == pytest.approx(12 * strength * offsets.f0_octaves, abs=0.7)
    log2_duration_ratio = np.log2(output.seconds / source.seconds)
    assert log2_duration_ratio == pytest.approx(strength * offsets.log2_duration_ratio, abs=0.01)
    gain_db = measure_level_db(output) - measure_level_db(source)
    assert gain_db == pytest.approx(strength * offsets.gain_db, abs=0.5)


def test_zero_strength_returns_the_source(source_audio):
    source = source_audio.resample(16_000)
    output = convert(source, system="prosody-shift", emotion="angry", strength=0)
    assert np.array_equal(output.samples, source.resample(24_000).samples)
