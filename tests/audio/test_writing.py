"""Encoding of WAV, FLAC, MP3 and M4A files."""

import av
import numpy as np
import pytest

from tests.helpers.audio import SOURCE_PATH, make_multichannel, make_noise, measure_level_db
from vchub import VchubError, read_audio
from vchub.audio import OUTPUT_FORMATS, Recording, check_output_path, write_audio

pytestmark = pytest.mark.filterwarnings("error::DeprecationWarning")
SPEECH = read_audio(SOURCE_PATH)


@pytest.mark.parametrize("extension", OUTPUT_FORMATS)
@pytest.mark.parametrize("rate", [8_000, 16_000, 44_100, 192_000])
def test_saved_file_keeps_duration_and_level_and_has_the_provenance_tag(tmp_path, extension, rate):
    path = make_multichannel(SPEECH, 1, 1).resample(rate).save(tmp_path / f"out.{extension}")
    assert read_audio(path).seconds == pytest.approx(SPEECH.seconds, abs=1024 / rate + 0.01)
    assert measure_level_db(path) == pytest.approx(measure_level_db(SPEECH), abs=0.6)
    with av.open(str(path)) as container:
        assert "vchub" in container.metadata["comment"]


@pytest.mark.parametrize("extension", ["wav", "flac"])
@pytest.mark.parametrize(("sample_format", "bits"), [("s16", 16), ("s32", 24)])
@pytest.mark.parametrize("channel_count", [1, 2, 3, 6, 8])
def test_lossless_round_trip_is_exact(tmp_path, extension, sample_format, bits, channel_count):
    full_scale = 1 << (bits - 1)
    pcm = np.random.default_rng(0).integers(-full_scale, full_scale, (5000, channel_count))
    samples = (pcm / full_scale).astype(np.float32)
    path = write_audio(tmp_path / f"a.{extension}", [samples], 44_100, channel_count, sample_format)
    assert np.array_equal(read_audio(path).samples_2d, samples)


def test_interrupted_write_keeps_the_old_file_and_leaves_no_partial_file(tmp_path):
    def iterate_blocks():
        yield SPEECH.samples_2d
        raise KeyboardInterrupt

    (tmp_path / "out.wav").write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt):
        write_audio(tmp_path / "out.wav", iterate_blocks(), SPEECH.rate, 1)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"out.wav": b"old"}


def test_m4a_keeps_a_third_channel(tmp_path):
    actual = read_audio(make_multichannel(SPEECH, 1, 1, 1).save(tmp_path / "a.m4a"))
    assert actual.samples.std(0) == pytest.approx(SPEECH.samples.std(), rel=0.05)


@pytest.mark.parametrize("channel_count", [1, 2])
@pytest.mark.parametrize("rate", [8_000, 11_025, 16_000, 22_050, 24_000, 32_000, 44_100, 48_000])
def test_mp3_round_trip_is_sample_aligned(tmp_path, rate, channel_count):
    speech = make_multichannel(SPEECH.resample(rate), *[1] * channel_count).samples_2d
    for frame_count in np.random.default_rng(rate).integers(rate // 2, rate, 4):
        expected = speech[-frame_count:]
        path = write_audio(tmp_path / "a.mp3", [expected], rate, channel_count)
        actual = read_audio(path).samples_2d
        assert actual.shape == expected.shape
        assert np.linalg.norm(actual - expected) < 0.2 * np.linalg.norm(expected)


@pytest.mark.parametrize("extension", OUTPUT_FORMATS)
@pytest.mark.parametrize("rate", [8_000, 12_345, 48_000, 384_000])
def test_every_channel_count_keeps_its_duration_and_order(tmp_path, extension, rate):
    times = np.arange(rate // 4)[:, None] / rate
    for channel_count in range(1, min(OUTPUT_FORMATS[extension].max_channels, 10) + 1):
        frequencies = 20 + 4 * np.arange(channel_count)  # Low enough for an LFE channel.
        tones = 0.1 * np.sin(2 * np.pi * frequencies * times)
        actual = read_audio(write_audio(tmp_path / f"a.{extension}", [tones], rate, channel_count))
        assert actual.seconds == pytest.approx(0.25, abs=0.002)
        peak_bins = np.abs(np.fft.rfft(actual.samples_2d, axis=0)).argmax(0)
        assert peak_bins.tolist() == (frequencies // 4).tolist()


def test_incompressible_flac_at_the_highest_rate_is_read_back(tmp_path):
    samples = make_noise(8, rate=48_000).samples.reshape(-1, 8)
    actual = read_audio(write_audio(tmp_path / "a.flac", [samples], 384_000, 8, "s32"))
    np.testing.assert_allclose(actual.samples_2d, samples, atol=2e-7)


@pytest.mark.parametrize("extension", OUTPUT_FORMATS)
def test_tag_with_invalid_utf8_does_not_prevent_reading(tmp_path, extension):
    path = write_audio(
        tmp_path / f"a.{extension}", [SPEECH.samples_2d], SPEECH.rate, 1, comment="cafe"
    )
    expected = read_audio(path).samples
    path.write_bytes(path.read_bytes().replace(b"cafe", b"caf\xe9", 1))
    assert np.array_equal(read_audio(path).samples, expected)
    assert Recording(path).comment.encode().startswith(b"Made with vchub")


def test_output_path_check_rejects_unwritable_paths_and_creates_nothing(tmp_path):
    (tmp_path / "file").touch()
    check_output_path(tmp_path / "new" / "out.wav")
    with pytest.raises(VchubError, match=r"Cannot write into .*file"):
        check_output_path(tmp_path / "file" / "out.wav")
    with pytest.raises(VchubError, match="3 channels exceed the format's limit of 2"):
        check_output_path(tmp_path / "out.mp3", 3)
    assert [path.name for path in tmp_path.iterdir()] == ["file"]
