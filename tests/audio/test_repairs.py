"""Malformed files, as recorders, editors and interrupted downloads produce them."""

import struct
import tracemalloc

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vchub
from tests.helpers.audio import (
    SOURCE_PATH,
    VIDEO_SAMPLE_RATE,
    encode_audio,
    make_harmonic_tone,
    make_multichannel,
    make_noise,
    measure_median_f0,
    write_video,
)
from vchub import Audio, VchubError, read_audio
from vchub.audio import Recording, collect_warnings
from vchub.cli import main

SPEECH = read_audio(SOURCE_PATH)
VIDEO_FORMATS = [("mp4", "aac"), ("mkv", "aac"), ("webm", "libopus"), ("ts", "aac")]


def make_sine(frequency_hz=440, seconds=2):
    times = np.arange(seconds * VIDEO_SAMPLE_RATE) / VIDEO_SAMPLE_RATE
    return 0.3 * np.sin(2 * np.pi * frequency_hz * times)


def slice_audio(audio, start_seconds, stop_seconds):
    frames = slice(round(start_seconds * audio.rate), round(stop_seconds * audio.rate))
    return Audio(audio.samples[frames], audio.rate)


def detect_activity(audio):
    """Return 1 for each half second whose middle is not silent, else 0."""
    windows = np.array_split(audio.samples, round(audio.seconds * 2))
    return [int(window[len(window) // 3 : -len(window) // 3].std() > 0.05) for window in windows]


def measure_peak_hz(audio):
    return round(np.abs(np.fft.rfft(audio.samples)).argmax() / audio.seconds, -1)


def read_with_warnings(path):
    recording = Recording(path)
    return recording.read(), recording.warnings


@pytest.mark.parametrize(("extension", "codec"), [*VIDEO_FORMATS, ("ogg", "libopus")])
def test_timestamp_gap_becomes_silence(tmp_path, extension, codec):
    path = tmp_path / f"a.{extension}"
    write_video(
        path,
        [make_sine(seconds=3)],
        codec,
        shift=lambda seconds: 2 if seconds > 1 else 0,
        has_video=extension != "ogg",
    )
    audio, warnings = read_with_warnings(path)
    assert audio.seconds == pytest.approx(5, abs=0.06)
    assert detect_activity(audio) == [1, 1, 0, 0, 0, 0, 1, 1, 1, 1]
    assert len(warnings) == 1
    assert "has a gap at 1." in warnings[0]


@pytest.mark.parametrize(("extension", "codec"), VIDEO_FORMATS)
def test_audio_that_starts_after_the_video_is_preceded_by_silence(tmp_path, extension, codec):
    path = write_video(tmp_path / f"a.{extension}", [make_sine()], codec, lambda seconds: 2)
    audio, warnings = read_with_warnings(path)
    assert audio.seconds == pytest.approx(4, abs=0.06)
    assert (detect_activity(audio), warnings) == ([0, 0, 0, 0, 1, 1, 1, 1], [])


@pytest.mark.parametrize("extension", ["mka", "m4a"])
def test_audio_without_video_starts_at_its_first_sample(tmp_path, extension):
    path = write_video(
        tmp_path / f"a.{extension}", [make_sine()], shift=lambda seconds: 60, has_video=False
    )
    assert detect_activity(read_audio(path)) == [1, 1, 1, 1]


def test_many_short_gaps_do_not_accumulate_drift(tmp_path):
    path = write_video(
        tmp_path / "a.mkv", [make_sine(seconds=4)], shift=lambda seconds: seconds * 10 // 1 / 50
    )
    assert read_audio(path).seconds == pytest.approx(4.8, abs=0.12)


def test_gap_past_the_duration_limit_is_rejected_before_allocation(tmp_path):
    path = write_video(
        tmp_path / "a.mkv", [make_sine()], shift=lambda seconds: 10**6 if seconds > 1 else 0
    )
    tracemalloc.start()
    try:
        with pytest.raises(VchubError, match="longer than the limit of 4 hours"):
            read_audio(path)
        assert tracemalloc.get_traced_memory()[1] < 10e6
    finally:
        tracemalloc.stop()


def test_single_outlier_timestamp_adds_no_silence(tmp_path):
    path = write_video(tmp_path / "a.flv", [make_sine()], has_video=False)
    contents = bytearray(path.read_bytes())
    offset = 13
    for _ in range(40):  # An FLV tag has 11 bytes of header, and 4 after its payload.
        offset += 15 + int.from_bytes(contents[offset + 1 : offset + 4])
    contents[offset + 4 : offset + 7] = (3_000_000).to_bytes(3)
    path.write_bytes(contents)
    assert detect_activity(read_audio(path)) == [1, 1, 1, 1]


@pytest.mark.parametrize(("extension", "codec"), [("ogg", "libopus"), ("ts", "aac")])
def test_clock_restart_drops_no_audio(tmp_path, extension, codec):
    paths = [tmp_path / f"{name}.{extension}" for name in "ab"]
    contents = [
        write_video(path, [make_sine()], codec, has_video=False).read_bytes() for path in paths
    ]
    paths[0].write_bytes(b"".join(contents))
    assert detect_activity(read_audio(paths[0])) == [1] * 8


def test_time_range_follows_the_players_timeline(tmp_path):
    path = write_video(
        tmp_path / "a.mp4",
        [make_harmonic_tone(200, rate=VIDEO_SAMPLE_RATE).samples],
        shift=lambda seconds: 2,
    )
    converted = vchub.convert(path, system="pitch-shift", semitones=12, ranges="3-4")
    actual_hz = [measure_median_f0(slice_audio(converted, start, start + 1)) for start in (2, 3)]
    assert actual_hz == pytest.approx([200, 400], rel=0.03)


def test_zeroed_part_of_a_webm_becomes_silence(tmp_path):
    path = encode_audio(tmp_path / "a.webm", SPEECH.resample(VIDEO_SAMPLE_RATE), "libopus")
    contents = path.read_bytes()
    third = len(contents) // 3
    path.write_bytes(contents[:third] + bytes(third) + contents[2 * third :])
    audio, warnings = read_with_warnings(path)
    assert audio.seconds == pytest.approx(SPEECH.seconds, abs=0.02)
    assert not audio.samples[3 * VIDEO_SAMPLE_RATE : 4 * VIDEO_SAMPLE_RATE].any()
    assert "has a gap at 2.0 s" in warnings[-1]


def make_id3v2_tag(picture):
    payload = b"\0image/jpeg\0\3\0" + picture
    frame = b"APIC" + struct.pack(">IH", len(payload), 0) + payload
    return b"ID3\3\0\0" + bytes(len(frame) >> shift & 127 for shift in (21, 14, 7, 0)) + frame


@pytest.mark.parametrize(
    ("count", "prefix", "suffix"),
    [
        (18, b"", b""),
        (60, b"", b"TAG" + b"Title".ljust(125, b"\0")),
        (2, make_id3v2_tag(np.random.default_rng(0).bytes(300_000)), b""),
    ],
    ids=["plain", "id3v1", "cover art"],
)
def test_concatenated_mp3s_are_read_whole(tmp_path, count, prefix, suffix):
    clip = Audio(make_sine(seconds=0.5), VIDEO_SAMPLE_RATE).save(tmp_path / "a.mp3")
    expected_energy = count * np.square(read_audio(clip).samples).sum()
    contents = (prefix + clip.read_bytes() + suffix) * count
    (path := tmp_path / "joined.mp3").write_bytes(contents)
    audio, warnings = read_with_warnings(path)
    assert np.square(audio.samples).sum() == pytest.approx(expected_energy, rel=0.005)
    assert audio.seconds == pytest.approx(count * 0.55, rel=0.06)
    assert (warnings, path.read_bytes()) == ([], contents)


def test_concatenated_mp3s_of_different_formats_keep_their_pitch(tmp_path):
    tone = Audio(make_sine(), VIDEO_SAMPLE_RATE)
    clips = [tone, make_multichannel(tone, 1, 1).resample(22_050), tone]
    contents = b"".join(clip.save(tmp_path / "a.mp3").read_bytes() for clip in clips)
    (tmp_path / "a.mp3").write_bytes(contents)
    audio, warnings = read_with_warnings(tmp_path / "a.mp3")
    assert audio.seconds == pytest.approx(6.1, abs=0.1)
    middle = slice_audio(audio, 2.5, 3.5)
    assert measure_peak_hz(middle) == 440
    assert middle.samples.std() == pytest.approx(tone.samples.std(), rel=0.1)
    assert "rate or channel count changes at 2.0 s" in warnings[0]


@pytest.mark.parametrize(
    ("name", "codec"), [("a.ac3", "ac3"), ("a.eac3", "eac3"), ("a.mkv", "ac3")]
)
def test_ac3_is_read(tmp_path, name, codec):
    audio = read_audio(encode_audio(tmp_path / name, Audio(make_sine(), VIDEO_SAMPLE_RATE), codec))
    assert (measure_peak_hz(audio), detect_activity(audio)) == (440, [1, 1, 1, 1])


def test_aac_truncated_in_its_last_frame_is_read_with_a_warning(tmp_path):
    path = encode_audio(tmp_path / "a.aac", make_noise(2, rate=VIDEO_SAMPLE_RATE), "aac")
    expected = read_audio(path).samples[:-1024]
    path.write_bytes(path.read_bytes()[:-50])
    audio, warnings = read_with_warnings(path)
    assert np.array_equal(audio.samples, expected)
    assert warnings == ["it is damaged or truncated at 2.0 s; the rest was read"]


def test_aac_truncated_at_any_byte_keeps_its_whole_frames(tmp_path):
    path = encode_audio(tmp_path / "a.aac", make_noise(2, rate=VIDEO_SAMPLE_RATE), "aac")
    contents = path.read_bytes()
    expected = read_audio(path).samples
    with av.open(path) as container:
        last_frame_offset = max(packet.pos or 0 for packet in container.demux())
    for byte_count in range(1, 12):  # The ADTS header has 7 bytes.
        path.write_bytes(contents[: last_frame_offset + byte_count])
        assert np.array_equal(read_audio(path).samples, expected[:-1024])


@pytest.mark.parametrize(
    ("extension", "codec"), [("flac", "flac"), ("mp3", "libmp3lame"), ("mka", "flac")]
)
def test_file_shorter_than_its_declared_length_is_read_with_a_warning(tmp_path, extension, codec):
    path = encode_audio(tmp_path / f"a.{extension}", make_noise(6, rate=VIDEO_SAMPLE_RATE), codec)
    expected = read_audio(path).samples
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    audio, warnings = read_with_warnings(path)
    assert audio.seconds == pytest.approx(3, abs=0.15)
    assert np.array_equal(
        audio.samples[: VIDEO_SAMPLE_RATE * 5 // 2], expected[: VIDEO_SAMPLE_RATE * 5 // 2]
    )
    assert f"declares 6.0 s of audio, but it holds {audio.seconds:.1f} s" in warnings[-1]


def test_zeroed_part_of_an_mp3_is_skipped_with_a_warning(tmp_path):
    path = encode_audio(tmp_path / "a.mp3", make_noise(6, rate=VIDEO_SAMPLE_RATE), "libmp3lame")
    contents = path.read_bytes()
    third = len(contents) // 3
    path.write_bytes(contents[:third] + bytes(third) + contents[2 * third :])
    audio, warnings = read_with_warnings(path)
    assert audio.seconds == pytest.approx(4, abs=0.15)  # The bit reservoir spans several frames.
    assert f"declares 6.0 s of audio, but it holds {audio.seconds:.1f} s" in warnings[-1]


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_one_non_finite_sample_is_zeroed_with_a_warning(tmp_path, value):
    samples = make_noise(6).samples
    samples[80_000] = value
    path = encode_audio(tmp_path / "a.wav", Audio(samples, 16_000), "pcm_f32le")
    audio, warnings = read_with_warnings(path)
    assert np.array_equal(audio.samples, np.nan_to_num(samples, posinf=0))
    assert warnings == ["NaN or infinite samples, the first at 5.0 s, were set to 0"]
    with pytest.raises(VchubError, match="not numbers"):
        Recording(Audio(samples, 16_000)).read()


def make_wav(samples, declared_size=None, trailer=b""):
    data = samples.astype("<i2").tobytes()
    body = b"WAVEfmt " + struct.pack("<IHHIIHH", 16, 1, 1, 16_000, 32_000, 2, 16)
    body += b"data" + struct.pack("<I", len(data) if declared_size is None else declared_size)
    return b"RIFF" + struct.pack("<I", len(body + data + trailer)) + body + data + trailer


PCM = np.random.default_rng(0).integers(-20_000, 20_000, 20_000)
INFO_CHUNK = b"LIST\x10\0\0\0INFOINAM\4\0\0\0abc\0"


@given(st.integers(0, 60_000).map(lambda count: 2 * count), st.sampled_from([b"", INFO_CHUNK]))
def test_wav_is_read_whole_whatever_size_it_declares(tmp_path_factory, declared_size, trailer):
    if abs(declared_size - 2 * len(PCM)) < 8:
        return
    trailer = trailer if declared_size < 2 * len(PCM) else b""
    (path := tmp_path_factory.mktemp("wav") / "a.wav").write_bytes(
        make_wav(PCM, declared_size, trailer)
    )
    audio, warnings = read_with_warnings(path)
    assert np.array_equal(audio.samples * 32768, PCM)
    assert len(warnings) == 1
    assert f"declares {declared_size:,} bytes of audio, but it holds 40,000" in warnings[0]


@pytest.mark.parametrize(
    ("declared_size", "trailer"),
    [
        (None, INFO_CHUNK),
        (None, b"cue \4\0\0\0\0\0\0\0"),
        (None, b"TAG" + b" " * 125),
        (None, bytes(300)),
        (0xFFFF_FFFF, b""),
        (0x7FFF_F000, b""),
    ],
    ids=["tags", "cue points", "id3v1", "padding", "ffmpeg pipe", "sox pipe"],
)
def test_valid_wav_gives_no_warning(tmp_path, declared_size, trailer):
    (tmp_path / "a.wav").write_bytes(make_wav(PCM, declared_size, trailer))
    audio, warnings = read_with_warnings(tmp_path / "a.wav")
    assert np.array_equal(audio.samples * 32768, PCM)
    assert warnings == []


def test_concatenated_wavs_are_rejected(tmp_path):
    (tmp_path / "a.wav").write_bytes(make_wav(PCM, trailer=INFO_CHUNK) * 2)
    with pytest.raises(VchubError, match=r"a\.wav: it is several files concatenated"):
        read_audio(tmp_path / "a.wav")


@pytest.mark.parametrize("frame_count", [10_000, 30_000])
def test_aiff_is_read_whole_whatever_size_it_declares(tmp_path, frame_count):
    samples = np.resize(PCM, 30_000)
    path = encode_audio(tmp_path / "a.aiff", Audio(PCM / 32768, 16_000), "pcm_s16be")
    header = path.read_bytes()[: -2 * len(PCM)]
    path.write_bytes(header + samples[:frame_count].astype(">i2").tobytes())
    audio, warnings = read_with_warnings(path)
    assert np.array_equal(audio.samples * 32768, samples[:frame_count])
    assert "its header declares" in warnings[0]


@pytest.mark.parametrize("extension", ["ogg", "webm", "mkv"])
def test_truncated_container_is_read_with_a_warning(tmp_path, extension):
    path = tmp_path / f"a.{extension}"
    write_video(path, [make_sine(seconds=6)], "libopus", has_video=extension != "ogg")
    expected, warnings = read_with_warnings(path)
    assert warnings == []
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    audio, warnings = read_with_warnings(path)
    assert 3 < audio.seconds < 5
    assert np.array_equal(audio.samples, expected.samples[: len(audio.samples)])
    assert warnings == ["it is truncated; all that it holds was read"]


def test_conversion_reports_a_repair_once(tmp_path, caplog):
    path = make_multichannel(SPEECH, 1, 1).save(tmp_path / "a.wav")
    path.write_bytes(path.read_bytes()[:-100_000])
    vchub.convert(path, system="source", ranges="1-3")
    (message,) = caplog.messages
    assert message.startswith(f"Warning: {path}: its header declares")
    with collect_warnings() as messages:
        vchub.convert(path, system="source")
    assert (messages, caplog.messages) == ([message.removeprefix("Warning: ")], [message])


@pytest.mark.parametrize("extension", ["mp4", "mkv"])
def test_default_track_is_read_unless_another_is_selected(tmp_path, extension):
    tracks = [make_sine(frequency_hz) for frequency_hz in (200, 300, 400)]
    path = write_video(tmp_path / f"a.{extension}", tracks, default=1)
    assert measure_peak_hz(read_audio(path)) == 300
    assert measure_peak_hz(read_audio(path, audio_track=1)) == 200
    assert measure_peak_hz(vchub.convert(path, system="source", audio_track=3)) == 400
    for audio_track in (0, 4, "x", 1.5):
        with pytest.raises(VchubError, match=f"no audio track {audio_track} .it has 3"):
            vchub.convert(path, system="source", audio_track=audio_track)


def test_command_line_selects_the_audio_track(tmp_path):
    path = write_video(tmp_path / "a.mkv", [make_sine(200), make_sine(300)])
    output = tmp_path / "out.wav"
    assert main(["convert", str(path), f"-o={output}", "--system=source", "--audio-track=2"]) == 0
    assert measure_peak_hz(read_audio(output)) == 300


def test_silent_default_track_is_skipped_with_a_warning(tmp_path):
    path = write_video(tmp_path / "a.mkv", [0 * make_sine(), make_sine(300)], default=0)
    audio, warnings = read_with_warnings(path)
    assert measure_peak_hz(audio) == 300
    assert warnings == ["audio track 1 is silent; track 2 was read"]
    with pytest.raises(VchubError, match="it is silent"):
        vchub.convert(path, system="source", audio_track=1)


def test_concatenated_mp3s_with_provenance_tags_are_read_whole(tmp_path):
    contents = SPEECH.save(tmp_path / "one.mp3").read_bytes()
    (tmp_path / "two.mp3").write_bytes(contents + contents)
    assert read_audio(tmp_path / "two.mp3").seconds == pytest.approx(2 * SPEECH.seconds, abs=0.3)
