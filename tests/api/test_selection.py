"""Parsing time ranges, and converting only some ranges or one channel."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers.audio import (
    REFERENCE_PATH,
    encode_audio,
    make_harmonic_tone,
    make_multichannel,
    make_noise,
    measure_level_db,
    measure_semitone_shift,
)
from vchub import Audio, VchubError, convert, read_audio
from vchub.api.selection import parse_time_ranges

UNADAPTED_VOICE = {"voice": REFERENCE_PATH, "fit_steps": 0}


@pytest.fixture(scope="module")
def noisy_tone():
    tone = make_harmonic_tone(120, 10.3, 22_050)
    return Audio(tone.samples + make_noise(10.3, 0.01, tone.rate).samples, tone.rate)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", []),
        ("1.5-4", [(1.5, 4)]),
        ("1:05 \N{EN DASH} 2:30.5", [(65, 150.5)]),
        ("1:00:00-", [(3600, math.inf)]),
        ("-12", [(0, 12)]),
        ("10s to 20s", [(10, 20)]),
        ("30-40,5-10; 8-12\n", [(5, 12), (30, 40)]),
    ],
)
def test_time_range_notations_are_parsed(text, expected):
    assert parse_time_ranges(text) == expected


@pytest.mark.parametrize("text", ["soon", "5", "-", "9-3", "4-4", "1,5-2,5", "1-2-3", "1-2,5"])
def test_ambiguous_time_range_is_rejected(text):
    with pytest.raises(VchubError, match="time range"):
        parse_time_ranges(text)


@given(st.lists(st.tuples(st.integers(0, 200), st.integers(1, 40)), max_size=8))
def test_merged_ranges_cover_the_same_seconds(intervals):
    text = ", ".join(
        f"{start // 60}:{start % 60:02}-{start + duration}" for start, duration in intervals
    )
    actual = [
        second for start, end in parse_time_ranges(text) for second in range(int(start), int(end))
    ]
    expected = {
        second for start, duration in intervals for second in range(start, start + duration)
    }
    assert actual == sorted(expected)


@pytest.mark.parametrize(
    ("codec", "extension"), [("pcm_s16le", "wav"), ("pcm_s24le", "flac"), ("pcm_f32le", "wav")]
)
def test_only_the_selected_ranges_change(tmp_path, source_audio, codec, extension):
    stereo = make_multichannel(source_audio.resample(44_100), 1, 0.5)
    source_path = encode_audio(tmp_path / "in.wav", stereo, codec)
    output_path = tmp_path / f"out.{extension}"
    convert(source_path, output_path, ranges="0.5-2, 3-4.5", **UNADAPTED_VOICE)
    source, output = read_audio(source_path), read_audio(output_path)
    seconds = np.arange(len(output.samples)) / 44_100
    is_selected = ((seconds >= 0.5) & (seconds < 2)) | ((seconds >= 3) & (seconds < 4.5))
    assert output.rate == 44_100
    assert np.array_equal(output.samples[~is_selected], source.samples[~is_selected])

    selected_output = Audio(output.samples[is_selected], 44_100)
    expected_level_db = measure_level_db(Audio(source.samples[is_selected], 44_100))
    left_rms, right_rms = selected_output.samples.std(axis=0)
    assert abs(measure_semitone_shift(selected_output, REFERENCE_PATH)) < 1.5
    assert measure_level_db(selected_output) == pytest.approx(expected_level_db, abs=1)
    assert right_rms / left_rms == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize("channel", [2, "2", "Right"])
def test_only_the_selected_channel_changes(source_audio, channel):
    noise = make_noise(source_audio.seconds, rate=source_audio.rate).samples
    source = Audio(np.stack([noise, source_audio.samples], 1), source_audio.rate)
    output = convert(source, channel=channel, **UNADAPTED_VOICE)
    assert np.array_equal(output.samples[:, 0], noise)
    assert abs(measure_semitone_shift(Audio(output.samples[:, 1], output.rate), REFERENCE_PATH)) < 1


@given(st.lists(st.integers(0, 20), min_size=2, max_size=8, unique=True))
def test_splicing_an_unchanged_selection_restores_the_source(noisy_tone, half_seconds):
    boundaries = [half_second / 2 for half_second in sorted(half_seconds)]
    ranges = list(zip(boundaries[::2], boundaries[1::2], strict=False))
    output = convert(noisy_tone, system="source", ranges=ranges)
    assert np.array_equal(output.samples, noisy_tone.samples)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"channel": 2}, "no channel 2"),
        ({"channel": 0}, "no channel 0"),
        ({"ranges": "1-2,60-70"}, "ends at"),
    ],
)
def test_selection_outside_the_recording_is_rejected(source_audio, arguments, message):
    with pytest.raises(VchubError, match=message):
        convert(source_audio, system="source", **arguments)
