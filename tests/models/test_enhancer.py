import pytest

from tests.helpers.audio import REFERENCE_PATH, load_waveform, measure_envelope_distance_db
from vchub import Audio
from vchub.dsp.constants import HOP_LENGTH, SAMPLE_RATE
from vchub.dsp.loudness import normalize_rms
from vchub.evaluation.suites.degradation import AudioDegrader
from vchub.models.enhancer import enhance_speech


def load_normalized(source):
    waveform = load_waveform(source)
    return normalize_rms(waveform[: len(waveform) // HOP_LENGTH * HOP_LENGTH])


def measure_distance_to_clean_db(waveform):
    clean = Audio(load_normalized(REFERENCE_PATH).numpy(), SAMPLE_RATE)
    return measure_envelope_distance_db(Audio(waveform.numpy(), SAMPLE_RATE), clean)


def test_clean_speech_is_nearly_unchanged():
    assert measure_distance_to_clean_db(enhance_speech(load_normalized(REFERENCE_PATH))) < 0.3


@pytest.mark.parametrize("condition", ["noise", "room"])
def test_degraded_speech_gets_closer_to_clean_speech(condition):
    degraded = load_normalized(AudioDegrader(None).apply_condition(condition, REFERENCE_PATH))
    enhanced = enhance_speech(degraded)
    assert measure_distance_to_clean_db(enhanced) < 0.8 * measure_distance_to_clean_db(degraded)
