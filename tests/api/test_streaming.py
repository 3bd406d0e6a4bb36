"""`open_stream` and `stream`: quality, causality and independence of how the input is sliced."""

import io
import re
from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import vchub
from tests.helpers.audio import (
    REFERENCE_PATH,
    SOURCE_PATH,
    load_waveform,
    make_harmonic_tone,
    make_noise,
    measure_level_db,
    measure_semitone_shift,
)
from tests.helpers.cli import run_cli
from vchub import Audio, VchubError, open_stream, read_audio
from vchub.dsp.augmentation import add_noise, synthesize_noise
from vchub.dsp.loudness import compute_frame_power

DEFAULT_CHUNK_SAMPLES = 320


def stream_samples(samples, split_indices=(), **arguments):
    """Push `samples` into a new stream in slices, and return its whole output."""
    live_stream = open_stream(REFERENCE_PATH, **arguments)
    outputs = [live_stream.push(block) for block in np.split(samples, sorted(split_indices))]
    return np.concatenate([*outputs, live_stream.flush()])


def measure_frame_power(samples):
    return compute_frame_power(torch.from_numpy(samples))


@pytest.fixture(scope="module")
def speech():
    return load_waveform(SOURCE_PATH).numpy()


@pytest.fixture(scope="module")
def streamed_speech(speech):
    return stream_samples(speech)


def test_output_keeps_words_and_timing_and_has_the_target_voice(speech, streamed_speech):
    output = Audio(streamed_speech, 16_000)
    assert len(streamed_speech) == len(speech)
    assert measure_level_db(output) == pytest.approx(measure_level_db(SOURCE_PATH), abs=3)
    assert abs(measure_semitone_shift(output, REFERENCE_PATH)) < 2
    scores = vchub.score_clip(
        output, source=SOURCE_PATH, reference=REFERENCE_PATH, language="en", metrics="wer,secs"
    )
    assert scores["secs"] > scores["leak"] + 0.1
    assert scores["wer"] < 0.2
    output_rms = measure_frame_power(streamed_speech).sqrt().numpy()
    source_rms = measure_frame_power(speech).sqrt().numpy()
    assert max(range(-5, 6), key=lambda lag: np.roll(output_rms, lag) @ source_rms) == 0


@pytest.mark.parametrize(
    ("chunk_ms", "sample_rate", "expected_look_ahead_ms"),
    [(20, 16_000, 40), (80, 16_000, 40), (20, 44_100, 43)],
)
def test_output_is_causal_up_to_the_reported_look_ahead(
    source_audio, chunk_ms, sample_rate, expected_look_ahead_ms
):
    arguments = {"chunk_ms": chunk_ms, "rate": sample_rate}
    samples = source_audio.resample(sample_rate).samples[:sample_rate]
    change_index = sample_rate * 4 // 5  # A chunk boundary.
    noise = make_noise(0.2, 0.5, sample_rate).samples
    original_output = stream_samples(samples, **arguments)
    changed_output = stream_samples(np.concatenate([samples[:change_index], noise]), **arguments)
    live_stream = open_stream(REFERENCE_PATH, **arguments)
    unaffected_count = change_index - round(live_stream.look_ahead_seconds * sample_rate)
    assert np.array_equal(original_output[:unaffected_count], changed_output[:unaffected_count])
    assert np.flatnonzero(original_output != changed_output)[0] < change_index
    # No output is delayed by more than the reported look-ahead.
    assert len(live_stream.push(samples[:change_index])) == unaffected_count
    assert live_stream.latency.look_ahead_ms == expected_look_ahead_ms


@pytest.fixture(scope="module")
def stream_excerpt(speech):
    """Return a function that streams a short excerpt, and caches the output by its arguments."""

    @cache
    def stream_with_splits(sample_rate, split_indices=()):
        return stream_samples(speech[8000:17_000], split_indices, rate=sample_rate)

    return stream_with_splits


@settings(max_examples=6)
@given(st.lists(st.integers(0, 9000), max_size=30), st.sampled_from([16_000, 22_050, 48_000]))
def test_output_does_not_depend_on_input_slicing(stream_excerpt, split_indices, sample_rate):
    actual = stream_excerpt(sample_rate, tuple(split_indices))
    assert np.array_equal(actual, stream_excerpt(sample_rate))


def test_input_gain_only_scales_the_output(speech, streamed_speech):
    rescaled_output = stream_samples(speech[:32_000] / 64) * 64
    actual_power = measure_frame_power(rescaled_output[:30_000])
    expected_power = measure_frame_power(streamed_speech[:30_000])
    is_loud = expected_power > expected_power.max() / 100
    difference_db = 10 * (actual_power / expected_power)[is_loud].log10()
    assert difference_db.abs().median() < 0.5


def test_chunk_boundaries_have_no_clicks(streamed_speech):
    sample_count = len(streamed_speech) // DEFAULT_CHUNK_SAMPLES * DEFAULT_CHUNK_SAMPLES
    second_difference = np.abs(np.diff(streamed_speech, 2, prepend=0, append=0))[:sample_count]
    mean_by_offset = second_difference.reshape(-1, DEFAULT_CHUNK_SAMPLES).mean(0)
    boundary_mean = np.concatenate([mean_by_offset[:8], mean_by_offset[-8:]]).mean()
    assert boundary_mean < 1.15 * mean_by_offset[80:240].mean()


def test_noise_in_pauses_is_attenuated(speech):
    padded_speech = torch.from_numpy(np.pad(speech[-32_000:], (16_000, 32_000)))
    noise = synthesize_noise(len(padded_speech), np.random.default_rng(1))
    noisy_speech = add_noise(padded_speech, noise, 10).numpy()
    output = stream_samples(noisy_speech)
    for pause in (slice(0, 15_000), slice(-30_000, None)):
        assert output[pause].std() < 0.5 * noisy_speech[pause].std()


def test_silence_stays_silent_and_overload_does_not_clip(speech):
    assert np.abs(stream_samples(np.zeros(8000))).max() < 1e-5
    assert np.abs(stream_samples(speech[:16_000] * 20)).max() < 1


def test_convert_equals_the_stream_and_offline_mode_has_the_same_voice(speech, streamed_speech):
    arguments = {"voice": REFERENCE_PATH, "system": "dualvc2"}
    offline_output = vchub.convert(SOURCE_PATH, chunk_ms=0, **arguments)
    chunked_output = vchub.convert(Audio(speech, 16_000), **arguments)
    assert np.array_equal(chunked_output.samples, streamed_speech)
    scores = vchub.score_clip(offline_output, reference=chunked_output, metrics="secs")
    assert scores["secs"] > 0.85


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"system": "myna"}, "cannot stream; choose from dualvc2"),
        ({"chunk_ms": 30}, "multiple of 20"),
        ({"chunk_ms": 0}, "20 ms or more"),
        ({"rate": 100}, "from 8000"),
    ],
)
def test_invalid_argument_raises_a_descriptive_error(arguments, message):
    with pytest.raises(VchubError, match=message):
        open_stream(REFERENCE_PATH, **arguments)


def test_stream_is_usable_after_invalid_samples_but_not_after_flush(speech):
    live_stream = open_stream(REFERENCE_PATH)
    for samples in (np.full(9, np.nan), np.zeros((9, 2)), np.zeros(9, np.int16), np.full(9, 3e4)):
        with pytest.raises(VchubError):
            live_stream.push(samples)
    actual = np.concatenate([live_stream.push(speech[:4000]), live_stream.flush()])
    assert np.array_equal(actual, stream_samples(speech[:4000]))
    with pytest.raises(VchubError, match="flushed"):
        live_stream.push(speech)


@pytest.mark.parametrize(
    ("data", "message"), [(b"", "without any audio"), (b"RIFF0000", "not raw")]
)
def test_invalid_raw_input_is_rejected(data, message):
    with pytest.raises(VchubError, match=message):
        vchub.stream(io.BytesIO(data), io.BytesIO(), voice=REFERENCE_PATH)


def test_command_keeps_sample_rate_and_length_and_prints_the_latency(tmp_path):
    source_path = make_harmonic_tone(120, 1.0, 48_000).save(tmp_path / "in.flac")
    arguments = [source_path, "--voice", REFERENCE_PATH, "-o", "out.wav", "--chunk-ms", 40]
    stdout = run_cli("stream", *arguments, cwd=tmp_path).stdout
    total_ms, compute_ms = map(float, re.search(r"Latency (\S+) .*compute (\S+)", stdout).groups())
    assert total_ms == pytest.approx(40 + 43 + compute_ms, abs=0.11)
    assert "chunk x (1 + RTF)" in stdout
    assert read_audio(tmp_path / "out.wav").samples.shape == (48_000,)


def test_progress_increases_for_a_file_without_a_declared_length(tmp_path):
    fractions = []
    vchub.stream(
        make_harmonic_tone(150, 3).save(tmp_path / "in.wav"),
        tmp_path / "out.wav",
        voice=REFERENCE_PATH,
        chunk_ms=240,
        progress=lambda fraction, stage: fractions.append(fraction),
    )
    assert fractions == sorted(fractions)
    assert 0.5 < fractions[-1] < 1
