"""The correction above 8 kHz, from references whose high band is changed in a known way."""

import math

import numpy as np
import pytest
import torch

from tests.helpers.audio import REFERENCE_PATH, SOURCE_PATH, encode_audio, load_waveform
from vchub import Audio, convert, save_voice
from vchub.api.high_band import load_high_band_correction
from vchub.dsp import high_band
from vchub.dsp.bandwidth import estimate_bandwidth_hz
from vchub.dsp.constants import MEL_BANDS, OUTPUT_SAMPLE_RATE
from vchub.dsp.f0_tracking import track_f0
from vchub.dsp.full_band import HIGH_BANDS, OUTPUT_STFT, compute_log_bands
from vchub.dsp.loudness import normalize_rms
from vchub.dsp.mel import compute_log_mel, stft
from vchub.models.vocoder import vocode

DB_PER_NEPER = 20 / math.log(10)


@pytest.fixture(scope="module")
def speech():
    """Speech whose high band is the vocoder's own prediction, and so needs no correction."""
    waveform = normalize_rms(load_waveform(REFERENCE_PATH))[:80_000]
    return torch.cat(list(vocode(compute_log_mel(waveform), track_f0(waveform))))


def apply_shelf(waveform, gain_db, start_hz=7900):
    frequencies_hz = torch.fft.rfftfreq(len(waveform), 1 / OUTPUT_SAMPLE_RATE)
    gains = 10 ** (gain_db * (frequencies_hz > start_hz) / 20)
    return torch.fft.irfft(torch.fft.rfft(waveform) * gains)


def to_audio(waveform):
    return Audio(waveform.numpy(), OUTPUT_SAMPLE_RATE)


def upsample_without_filter(waveform, rate, stored_rate, method):
    samples = to_audio(waveform).resample(rate).samples
    positions = np.arange(len(samples) * stored_rate // rate) * rate / stored_rate
    if method == "repeat":
        positions = np.floor(positions)
    upsampled = np.interp(positions, np.arange(len(samples)), samples)
    return Audio(upsampled.astype(np.float32), stored_rate)


def estimate_gains_db(*clips):
    correction = load_high_band_correction(clips, lambda: None)
    return torch.zeros(2, HIGH_BANDS) if correction is None else correction.log_gains * DB_PER_NEPER


def measure_bands_db(audio):
    log_bands = compute_log_bands(stft(torch.from_numpy(audio.samples), OUTPUT_STFT))
    return (2 * log_bands).logsumexp(0) * DB_PER_NEPER / 2


@pytest.mark.parametrize("gain_db", [-8, 0, 8])
def test_gain_of_the_reference_is_recovered(speech, gain_db):
    gains_db = estimate_gains_db(to_audio(apply_shelf(speech, gain_db)))
    assert gains_db[:, 3:18].mean(1).tolist() == pytest.approx([gain_db] * 2, abs=2)


@pytest.mark.parametrize(
    ("rate", "stored_rate"), [(16_000, 16_000), (16_000, 48_000), (8000, 44_100)]
)
def test_band_limited_reference_keeps_the_prediction(speech, rate, stored_rate):
    assert not estimate_gains_db(to_audio(speech).resample(rate).resample(stored_rate)).any()


@pytest.mark.parametrize("method", ["linear", "repeat"])
@pytest.mark.parametrize("stored_rate", [44_100, 48_000])
@pytest.mark.parametrize("rate", [8000, 11_025, 16_000])
def test_spectral_images_are_not_a_high_band(speech, rate, stored_rate, method):
    audio = upsample_without_filter(speech, rate, stored_rate, method)
    assert not estimate_gains_db(audio).any()
    waveform = torch.from_numpy(audio.resample(OUTPUT_SAMPLE_RATE).samples)
    assert 0.45 * rate <= estimate_bandwidth_hz(waveform) < rate / 2


def test_spectral_images_do_not_dilute_a_full_band_clip(speech):
    clips = (
        to_audio(apply_shelf(speech, 8)),
        upsample_without_filter(speech, 16_000, 48_000, "repeat"),
    )
    assert estimate_gains_db(*clips)[1, 3:18].mean() == pytest.approx(8, abs=2)


def test_resampler_image_of_wideband_opus_is_not_a_high_band(speech, tmp_path):
    audio = to_audio(speech).resample(16_000)
    path = encode_audio(tmp_path / "wideband.opus", audio, "libopus", bit_rate=24_000)
    assert not estimate_gains_db(path).any()


def test_bands_above_a_lowpass_keep_the_prediction(speech):
    gains_db = estimate_gains_db(to_audio(apply_shelf(apply_shelf(speech, 8), -70, 10_000)))
    assert gains_db[1, 1:5].min() > 4
    assert not gains_db[:, 15:].any()
    assert gains_db.min() >= 0


def test_band_limited_clip_does_not_dilute_a_full_band_one(speech):
    clips = to_audio(apply_shelf(speech, 8)), to_audio(speech).resample(16_000)
    assert estimate_gains_db(*clips)[1, 3:18].mean() == pytest.approx(8, abs=2)


@pytest.mark.parametrize("noise_rms", [0.003, 0.03])
def test_noise_above_8_khz_is_not_copied(speech, noise_rms):
    noise = noise_rms * torch.randn(len(speech), generator=torch.Generator().manual_seed(0))
    hiss = noise - apply_shelf(noise, -100)
    assert estimate_gains_db(to_audio(speech + hiss)).mean(1).abs().max() < 2


@pytest.mark.parametrize("snr_db", [10, 20, 30])
def test_white_noise_does_not_attenuate_fricatives(speech, snr_db):
    noise = torch.randn(len(speech), generator=torch.Generator().manual_seed(0))
    noisy = speech + noise * speech.std() * 10 ** (-snr_db / 20)
    assert estimate_gains_db(to_audio(noisy)).min() > -1.5


def test_filter_does_not_depend_on_the_chunk_length(speech, monkeypatch):
    correction = high_band.HighBandCorrection(torch.tensor([[-1.0], [1]]).expand(-1, HIGH_BANDS))
    expected, actual = speech[:-7].clone(), speech[:-7].clone()
    correction.apply(expected)
    monkeypatch.setattr(high_band, "FRAMES_PER_CHUNK", 30)
    correction.apply(actual)
    assert (expected - speech[:-7]).abs().max() > 0.01
    assert (actual - expected).abs().max() < 1e-5


def test_conversion_follows_the_high_band_of_a_saved_voice(speech, tmp_path, monkeypatch):
    monkeypatch.setenv("VCHUB_HOME", str(tmp_path))
    save_voice("bright", to_audio(apply_shelf(speech, 8)).resample(48_000))
    plain, bright = (
        measure_bands_db(convert(SOURCE_PATH, voice=voice, system="pitch-shift"))
        for voice in (to_audio(speech).resample(16_000), "bright")
    )
    assert (bright - plain)[MEL_BANDS + 3 : MEL_BANDS + 18].mean() == pytest.approx(8, abs=2.5)
    assert (bright - plain)[40:120].abs().mean() < 0.5
