"""Emotion conversion with the bundled ZSDEVC weights."""

import numpy as np
import pytest

from tests.helpers.audio import SOURCE_PATH, load_waveform, measure_level_db, measure_semitone_shift
from vchub import Audio, convert
from vchub.dsp.loudness import compute_frame_power, detect_active_frames, normalize_rms
from vchub.dsp.mel import compute_log_mel
from vchub.evaluation.suites.degradation import AudioDegrader
from vchub.systems.zsdevc import editing


@pytest.fixture(scope="module")
def angry_output(source_audio):
    return convert(source_audio, emotion="angry")


@pytest.fixture(scope="module")
def sad_output(source_audio):
    return convert(source_audio, emotion="sad")


def measure_spectral_tilt(audio):
    waveform = normalize_rms(load_waveform(audio))
    is_active = detect_active_frames(compute_frame_power(waveform))
    mean_spectrum = compute_log_mel(waveform)[is_active].mean(0)
    return float(mean_spectrum[50:].mean() - mean_spectrum[:20].mean())


def get_crema_path(corpus, actor, emotion_code):
    return corpus / "emotion" / "crema-d" / str(actor) / f"{actor}_IEO_{emotion_code}_HI.opus"


def test_emotion_changes_f0_level_duration_and_spectral_tilt(
    source_audio, angry_output, sad_output
):
    assert measure_semitone_shift(source_audio, angry_output) > 4
    assert (
        measure_level_db(angry_output)
        > measure_level_db(source_audio)
        > measure_level_db(sad_output)
    )
    assert sad_output.seconds > 1.1 * source_audio.seconds
    assert measure_spectral_tilt(angry_output) > measure_spectral_tilt(source_audio) + 0.2


def test_strength_scales_the_f0_shift(source_audio, angry_output):
    mild_output = convert(source_audio, emotion="angry", strength=0.3)
    full_shift = measure_semitone_shift(source_audio, angry_output)
    assert 1 < measure_semitone_shift(source_audio, mild_output) < 0.5 * full_shift


def test_same_seed_gives_identical_samples(source_audio, angry_output):
    assert np.array_equal(convert(source_audio, emotion="angry").samples, angry_output.samples)


@pytest.mark.parametrize(
    "actor",
    [
        1006,
        pytest.param(1012, marks=pytest.mark.xfail(reason="The sad clip has a high, fearful F0.")),
    ],
)
def test_emotion_transfers_from_another_speakers_clip(corpus, source_audio, actor):
    angry_transfer = convert(source_audio, emotion=get_crema_path(corpus, actor, "ANG"))
    sad_transfer = convert(source_audio, emotion=get_crema_path(corpus, actor, "SAD"))
    assert measure_semitone_shift(sad_transfer, angry_transfer) > 3


def test_neutral_lowers_the_f0_of_shouted_speech(corpus):
    source_path = get_crema_path(corpus, 1012, "ANG")
    assert measure_semitone_shift(convert(source_path, emotion="neutral"), source_path) > 4


def test_segmentation_preserves_f0_and_duration(source_audio, sad_output, monkeypatch):
    monkeypatch.setattr(editing, "SEGMENT_FRAMES", 110)
    segmented_output = convert(source_audio, emotion="sad")
    assert segmented_output.seconds == pytest.approx(sad_output.seconds, rel=0.1)
    assert abs(measure_semitone_shift(segmented_output, sad_output)) < 1


@pytest.mark.parametrize("pace", [0, 1])
def test_short_or_unvoiced_source_gives_finite_output(source_audio, pace):
    short_source = Audio(
        source_audio.samples[source_audio.rate : source_audio.rate * 13 // 10], source_audio.rate
    )
    whispered = AudioDegrader(None).apply_condition("whisper", SOURCE_PATH)
    unvoiced_source = Audio(whispered.samples[16_000:36_800], 16_000)
    for source in (short_source, unvoiced_source):
        output = convert(source, emotion="happy", pace=pace, strength=2)
        assert np.isfinite(output.samples).all()
        assert output.seconds == pytest.approx(source.seconds, rel=0.6 * pace, abs=1e-3)
