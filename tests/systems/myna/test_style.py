import numpy as np
import pytest
import torch

from tests.helpers.audio import OTHER_REFERENCE_PATH, REFERENCE_PATH, load_waveform
from vchub.dsp.f0_tracking import track_f0
from vchub.dsp.f0_transform import F0Stats, convert_f0
from vchub.dsp.loudness import normalize_rms
from vchub.dsp.mel import compute_log_mel
from vchub.dsp.prosody import compute_log_level
from vchub.systems.myna.style import F0_QUANTILES, SpeakingStyle


def analyze(path):
    waveform = normalize_rms(load_waveform(path))
    return compute_log_mel(waveform), track_f0(waveform)


@pytest.fixture(scope="module")
def reference():
    return analyze(REFERENCE_PATH)


@pytest.fixture(scope="module")
def source():
    return analyze(OTHER_REFERENCE_PATH)


@pytest.fixture(scope="module")
def style(reference):
    return SpeakingStyle.from_reference(*reference)


def compute_semitone_quantiles(f0_hz):
    return 12 * np.quantile(f0_hz[f0_hz > 0].log2(), F0_QUANTILES)


def test_f0_takes_the_reference_distribution_and_keeps_its_voicing_and_melody(
    style, reference, source
):
    f0_hz = convert_f0(source[1], F0Stats.from_f0(reference[1]))
    actual = style.apply_to_f0(f0_hz)
    assert torch.equal(actual > 0, f0_hz > 0)
    assert np.corrcoef(actual[f0_hz > 0].log(), f0_hz[f0_hz > 0].log())[0, 1] > 0.9
    expected = compute_semitone_quantiles(reference[1])
    linear_error = np.abs(compute_semitone_quantiles(f0_hz) - expected).mean()
    assert np.abs(compute_semitone_quantiles(actual) - expected).mean() < 0.5 * linear_error


@pytest.mark.parametrize("semitones", [-7, 5])
def test_f0_keeps_a_transposition(style, reference, source, semitones):
    stats = F0Stats.from_f0(reference[1])
    expected = style.apply_to_f0(convert_f0(source[1], stats)) * 2 ** (semitones / 12)
    actual = style.apply_to_f0(convert_f0(source[1], stats, semitones))
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=0)


def test_monotone_stays_monotone(style):
    f0_hz = torch.full((400,), 150.0)
    torch.testing.assert_close(style.apply_to_f0(f0_hz), f0_hz, rtol=1e-3, atol=0)


def test_whisper_or_single_word_is_unchanged(style, reference, source):
    log_mel, f0_hz = source
    whisper_style = SpeakingStyle.from_reference(reference[0], torch.zeros_like(reference[1]))
    assert torch.equal(whisper_style.apply_to_f0(f0_hz), f0_hz)
    assert not style.apply_to_f0(torch.zeros(300)).any()
    word = slice(100, 150)
    assert torch.equal(style.apply_to_f0(f0_hz[word]), f0_hz[word])
    assert torch.equal(style.apply_to_level(log_mel[word]), log_mel[word])


def test_reference_is_a_fixed_point_of_its_own_style(style, reference):
    log_mel, f0_hz = reference
    torch.testing.assert_close(style.apply_to_f0(f0_hz), f0_hz, rtol=1e-3, atol=0)
    torch.testing.assert_close(style.apply_to_level(log_mel), log_mel, rtol=0, atol=1e-3)


def test_loudness_modulation_moves_towards_the_reference_and_spectra_are_kept(style, source):
    def measure_distance(log_mel):
        actual = SpeakingStyle.from_reference(log_mel, source[1]).level_modulation
        return (actual / style.level_modulation).log().abs().mean()

    log_mel = source[0] - 0.4 * compute_log_level(source[0])[:, None]  # Compressed dynamics.
    styled_mel = style.apply_to_level(log_mel)
    assert measure_distance(styled_mel) < 0.7 * measure_distance(log_mel)
    assert (styled_mel - log_mel).std(1).max() < 1e-5


def test_digital_silence_is_unchanged(style):
    silence = compute_log_mel(torch.zeros(48_000))
    torch.testing.assert_close(style.apply_to_level(silence), silence)
