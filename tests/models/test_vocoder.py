import math

import pytest
import torch

from tests.helpers.audio import (
    SOURCE_PATH,
    load_waveform,
    make_harmonic_tone,
    measure_envelope_distance_db,
    measure_semitone_shift,
)
from vchub import Audio
from vchub.dsp.constants import MEL_BANDS, OUTPUT_HOP_LENGTH, OUTPUT_SAMPLE_RATE
from vchub.dsp.f0_tracking import track_f0, track_singing_f0
from vchub.dsp.full_band import OUTPUT_STFT, compute_log_bands
from vchub.dsp.loudness import normalize_rms
from vchub.dsp.mel import compute_log_mel, stft
from vchub.dsp.postfilter import smooth_spectrum
from vchub.models import vocoder


def vocode_whole(log_mel, f0_hz):
    return torch.cat(list(vocoder.vocode(log_mel, f0_hz)))


@pytest.fixture(scope="module")
def features():
    waveform = normalize_rms(load_waveform(SOURCE_PATH))
    return compute_log_mel(waveform), track_f0(waveform)


@pytest.fixture(scope="module")
def vocoded_source(features):
    return vocode_whole(*features)


def test_copy_synthesis_keeps_length_envelope_and_f0(features, vocoded_source):
    assert len(vocoded_source) == len(features[1]) * OUTPUT_HOP_LENGTH
    audio = Audio(vocoded_source.numpy(), OUTPUT_SAMPLE_RATE)
    assert measure_envelope_distance_db(audio, SOURCE_PATH) < 1.5
    assert abs(measure_semitone_shift(audio, SOURCE_PATH)) < 0.3


def test_predicted_bands_have_energy_and_no_stripes(vocoded_source):
    mean_bands = compute_log_bands(stft(vocoded_source, OUTPUT_STFT)).mean(0)
    high_bands = mean_bands[MEL_BANDS : MEL_BANDS + 18]  # 8 to 11 kHz.
    assert -2 < high_bands.mean() - mean_bands[112:124].mean() < 0
    assert high_bands.diff(n=2).abs().mean() < 0.1


def test_resampler_rolloff_does_not_change_the_output(features, vocoded_source):
    log_mel, f0_hz = features
    rolloff = (torch.arange(MEL_BANDS) - 123).clamp_min(0)
    assert (vocode_whole(log_mel - rolloff, f0_hz) - vocoded_source).abs().max() < 2e-3


def test_output_does_not_depend_on_the_chunk_length(features, vocoded_source, monkeypatch):
    monkeypatch.setattr(vocoder, "FRAMES_PER_CHUNK", 70)
    chunks = list(vocoder.vocode(*features))
    assert len(chunks) > 5
    assert (torch.cat(chunks) - vocoded_source).abs().max() < 3e-5


@pytest.mark.parametrize("gain_db", [-30, 20])
def test_stretch_at_another_level_has_the_same_spectrum(features, vocoded_source, gain_db):
    log_mel, f0_hz = features
    log_gain = gain_db * math.log(10) / 20
    output = vocode_whole(torch.cat([log_mel + log_gain, log_mel]), f0_hz.repeat(2))
    sample_count = 200 * OUTPUT_HOP_LENGTH
    expected, actual = (
        compute_log_bands(stft(waveform[:sample_count], OUTPUT_STFT)).mean(0)
        for waveform in (vocoded_source, output / math.exp(log_gain))
    )
    assert (actual - expected)[:MEL_BANDS].abs().mean() < 0.1
    assert (actual - expected)[MEL_BANDS:].abs().mean() < 0.2


def test_digital_silence_stays_below_16_bit_resolution():
    output = vocode_whole(compute_log_mel(torch.zeros(8000)), torch.zeros(50))
    assert output.square().mean().sqrt() < 2**-15


@pytest.mark.parametrize("frame_count", [1, 2, 7])
def test_inputs_shorter_than_a_window_are_vocoded(features, frame_count):
    log_mel, f0_hz = (feature[100 : 100 + frame_count] for feature in features)
    output = vocoder.vocode_for_analysis(log_mel, f0_hz)
    assert len(output) == 160 * frame_count
    assert 0 < output.abs().max() < 1


@pytest.mark.parametrize("expected_hz", [65.4, 82.4, 220, 523.3, 880, 1046.5])
def test_notes_from_c2_to_c6_are_in_tune(expected_hz):
    log_mel = compute_log_mel(normalize_rms(load_waveform(make_harmonic_tone(expected_hz, 0.6))))
    output = vocoder.vocode_for_analysis(log_mel, torch.full((len(log_mel),), expected_hz))
    cents = 1200 * (track_singing_f0(output)[5:-5] / expected_hz).log2()
    assert cents.abs().max() < 10


def test_whisper_stays_unvoiced(features):
    log_mel = smooth_spectrum(features[0], 20) - torch.linspace(1, -3, MEL_BANDS).clamp_min(0) * 3
    output = vocoder.vocode_for_analysis(log_mel, torch.zeros(len(log_mel)))
    assert not track_f0(output).any()
