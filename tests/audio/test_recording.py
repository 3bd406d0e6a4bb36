"""Reading of valid and invalid recordings, and the mono downmix."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers.audio import (
    SOURCE_PATH,
    encode_audio,
    make_harmonic_tone,
    make_multichannel,
    make_noise,
    measure_envelope_distance_db,
    measure_level_db,
)
from vchub import Audio, VchubError, read_audio
from vchub.audio import Recording, list_audio_files
from vchub.audio.recording import MAX_RETAINED_BYTES
from vchub.errors import ErrorCode

ENCODINGS = [
    ("8.wav", "pcm_u8", 22_050),
    ("16.wav", "pcm_s16le", 44_100),
    ("24.wav", "pcm_s24le", 96_000),
    ("32.wav", "pcm_s32le", 192_000),
    ("float.wav", "pcm_f32le", 48_000),
    ("double.wav", "pcm_f64le", 16_000),
    ("a.flac", "flac", 88_200),
    ("a.mp3", "libmp3lame", 44_100),
    ("a.m4a", "aac", 44_100),
    ("a.ogg", "libopus", 48_000),
    ("a.opus", "libopus", 48_000),
    ("a.webm", "libopus", 48_000),
    ("a.aiff", "pcm_s16be", 44_100),
]
SPEECH = read_audio(SOURCE_PATH)


@pytest.mark.parametrize(("name", "codec", "rate"), ENCODINGS)
def test_all_encodings_decode_to_the_same_speech(tmp_path, name, codec, rate):
    path = encode_audio(tmp_path / name, SPEECH.resample(rate), codec)
    assert read_audio(path).seconds == pytest.approx(SPEECH.seconds, abs=0.03)
    assert measure_level_db(path) == pytest.approx(measure_level_db(SPEECH), abs=0.5)
    assert measure_envelope_distance_db(path, SPEECH) < (4 if codec == "pcm_u8" else 1)


def test_audio_track_of_a_video_is_read(tmp_path):
    path = encode_audio(tmp_path / "a.mp4", SPEECH, "aac", video=True)
    assert measure_envelope_distance_db(path, SPEECH) < 1


@pytest.mark.parametrize("name", ["声 é #1 %d.flac", "-dash.FLAC", "no ending", "wrong.mp3"])
def test_format_detection_ignores_the_file_name(tmp_path, name):
    (tmp_path / name).write_bytes(SOURCE_PATH.read_bytes())
    assert np.array_equal(read_audio(tmp_path / name).samples, SPEECH.samples)


@pytest.mark.parametrize(
    "gains", [(1, 1), (1, 0), (0, 1), (1, -1), (0, 0, 1, 0, 0, 0), (1, -1) * 6]
)
def test_downmix_recovers_the_speech(tmp_path, gains):
    path = encode_audio(tmp_path / "a.wav", make_multichannel(SPEECH, *gains), "pcm_f32le")
    np.testing.assert_allclose(Recording(path).read_mono().samples, SPEECH.samples, atol=1e-6)


@pytest.mark.parametrize("excess_frames", [0, 1, 200_000])
def test_downmix_is_complete_on_both_sides_of_the_retention_limit(excess_frames):
    frame_count = MAX_RETAINED_BYTES // 8 + excess_frames
    expected = np.resize(SPEECH.samples, frame_count)
    mono = Recording(Audio(np.stack([expected, -expected], 1), SPEECH.rate)).read_mono()
    assert np.array_equal(mono.samples, expected)


def test_downmix_averages_uncorrelated_channels():
    left, right = make_noise(1, seed=1).samples, make_noise(1, 0.02, seed=2).samples
    mixed = Recording(Audio(np.stack([left, right], 1), 16_000)).read_mono()
    np.testing.assert_allclose(mixed.samples, (left + right) / 2, atol=1e-6)


def test_downmix_does_not_count_a_channel_with_only_noise():
    noise = make_noise(SPEECH.seconds, 2e-3, SPEECH.rate).samples
    stereo = Audio(np.stack([SPEECH.samples, noise], 1), SPEECH.rate)
    assert measure_level_db(stereo) == pytest.approx(measure_level_db(SPEECH), abs=0.3)


@pytest.mark.parametrize("name", ["a.wav", "a.flac", None])
@pytest.mark.parametrize("crosstalk", [0, 0.3, 1])
def test_downmix_keeps_the_level_of_the_center_channel(tmp_path, name, crosstalk):
    tones = [make_harmonic_tone(f0_hz, SPEECH.seconds, SPEECH.rate) for f0_hz in range(70, 130, 10)]
    music = np.stack([tone.samples for tone in tones], 1)
    music *= 0.2 * SPEECH.samples.std() / music.std() * np.array([1, 1, 0, 1, 1, 1])
    dialogue = make_multichannel(SPEECH, crosstalk, crosstalk, 1, 0, 0, 0)
    mix = Audio(music + dialogue.samples, SPEECH.rate)
    source = mix.save(tmp_path / name) if name else mix
    mono = Recording(source).read_mono()
    dialogue_gain = mono.samples @ SPEECH.samples / (SPEECH.samples @ SPEECH.samples)
    assert dialogue_gain == pytest.approx(1, abs=0.02)
    assert measure_level_db(mono) == pytest.approx(measure_level_db(SPEECH), abs=0.5)


@pytest.mark.parametrize(
    ("contents", "expected_reason"),
    [
        (b"", "empty"),
        (b"Dear diary,\n" * 500, "not an audio file"),
        (np.random.default_rng(0).bytes(50_000), "not an audio file"),
        (SOURCE_PATH.read_bytes()[:100], "(damaged|empty)"),
        (f"ffconcat version 1.0\nfile '{SOURCE_PATH.name}'\n".encode(), "not an audio file"),
    ],
    ids=["empty", "text", "random", "header only", "playlist"],
)
@pytest.mark.parametrize("name", ["bad.wav", "bad.mp3", "bad.flac"])
def test_invalid_file_error_names_the_file_and_reason(tmp_path, name, contents, expected_reason):
    (tmp_path / SOURCE_PATH.name).write_bytes(SOURCE_PATH.read_bytes())
    (tmp_path / name).write_bytes(contents)
    with pytest.raises(VchubError, match=f"{name}.*{expected_reason}"):
        read_audio(tmp_path / name)


def test_unusable_audio_error_names_the_file_and_reason(tmp_path):
    nan_audio = Audio(np.full(16_000, np.nan), 16_000)
    paths_by_reason = {
        "no sound track": encode_audio(tmp_path / "mute.mp4", SPEECH, None, video=True),
        "not numbers": encode_audio(tmp_path / "nan.wav", nan_audio, "pcm_f32le"),
        "4000 Hz": encode_audio(tmp_path / "slow.wav", SPEECH.resample(4000), "pcm_s16le"),
        "no such file": tmp_path / "missing.wav",
    }
    for expected_reason, path in paths_by_reason.items():
        with pytest.raises(VchubError, match=f"{path.name}.*{expected_reason}"):
            read_audio(path)


def test_file_with_a_zeroed_third_is_rejected(tmp_path):
    path = encode_audio(tmp_path / "a.m4a", SPEECH.resample(48_000), "aac")
    contents = path.read_bytes()
    third = len(contents) // 3
    path.write_bytes(contents[:third] + bytes(third) + contents[2 * third :])
    with pytest.raises(VchubError, match="damaged"):
        read_audio(path)


@pytest.mark.parametrize("samples", [np.zeros(100, np.int16), np.zeros((2, 16_000))])
def test_invalid_sample_type_or_shape_is_rejected(samples):
    with pytest.raises(VchubError, match="give"):
        Audio(samples, 16_000)


@given(st.lists(st.integers(0, 200_000), min_size=2, max_size=12, unique=True))
def test_select_spans_concatenates_the_spans(boundaries):
    audio = make_noise(12.6)
    boundaries = sorted(boundaries)
    spans = list(zip(boundaries[::2], boundaries[1::2], strict=False))
    expected = np.concatenate([audio.samples[start:stop] for start, stop in spans])
    assert np.array_equal(Recording(audio).select_spans(spans).read().samples, expected)


def test_list_audio_files_is_recursive_and_skips_hidden_files(tmp_path):
    (tmp_path / "b").mkdir()
    for name in ["A.WAV", "._A.WAV", "notes.txt", "b/c.mp3"]:
        (tmp_path / name).touch()
    assert list_audio_files(tmp_path) == [tmp_path / "A.WAV", tmp_path / "b" / "c.mp3"]


def test_errors_carry_a_code_and_the_path(tmp_path):
    (tmp_path / "empty.wav").touch()
    (tmp_path / "text.wav").write_text("Not audio.")
    encode_audio(tmp_path / "nan.wav", Audio(np.full(16_000, np.nan), 16_000), "pcm_f32le")
    make_noise(3).save(tmp_path / "long.wav")
    expected_codes = {
        "empty.wav": ErrorCode.EMPTY,
        "text.wav": ErrorCode.UNREADABLE,
        "nan.wav": ErrorCode.NON_FINITE,
        "long.wav": ErrorCode.LIMIT_EXCEEDED,
        "missing.wav": ErrorCode.OS_ERROR,
    }
    for name, expected_code in expected_codes.items():
        with pytest.raises(VchubError) as raised:
            Recording(tmp_path / name, max_seconds=2).read()
        assert (raised.value.code, raised.value.path) == (expected_code, tmp_path / name)
