"""The `sample_rate` argument of the functions and commands that return or write audio."""

import io

import numpy as np
import pytest

import vchub
from tests.helpers.audio import REFERENCE_PATH, SOURCE_PATH, make_harmonic_tone, make_multichannel
from tests.helpers.cli import run_cli
from tests.helpers.plugins import add_script_plugin
from tests.helpers.scoring_data import write_cases, write_clip, write_rows
from vchub import VchubError, read_audio


@pytest.fixture
def clip_path(tmp_path):
    return write_clip(tmp_path / "input" / "clip.wav")


def test_default_is_24_khz_and_16_khz_keeps_the_frame_count():
    source = make_harmonic_tone(150, 0.5)
    for frame_count in (7998, 7999):
        excerpt = vchub.Audio(source.samples[:frame_count], 16_000)
        output = vchub.convert(excerpt, system="pitch-shift", semitones=2, sample_rate=16_000)
        assert (output.rate, len(output.samples)) == (16_000, frame_count)
    assert vchub.convert(source, system="pitch-shift", semitones=2).rate == 24_000


@pytest.mark.parametrize(
    ("suffix", "sample_rate"),
    [("wav", 12_345), ("flac", 100_001), ("flac", 384_000), ("mp3", 44_100), ("m4a", 22_050)],
)
def test_file_has_the_requested_rate(clip_path, tmp_path, suffix, sample_rate):
    arguments = ["--system", "source", "--format", suffix, "--sample-rate", sample_rate]
    assert run_cli("convert", clip_path.parent, "-o", tmp_path / "out", *arguments).returncode == 0
    output = read_audio(tmp_path / "out" / f"clip.{suffix}")
    assert output.rate == sample_rate
    assert output.seconds == pytest.approx(read_audio(clip_path).seconds, abs=1 / sample_rate)


def test_partial_conversion_is_resampled_with_all_channels(clip_path):
    source = make_multichannel(read_audio(clip_path), 1, 0.5)
    output = vchub.convert(source, system="source", channel=1, sample_rate=48_000)
    assert output.rate == 48_000
    assert np.abs(output.samples - source.resample(48_000).samples).max() < 1e-4


@pytest.mark.parametrize("sample_rate", [0, 7999, 384_001, 16_000.5, "16k", True])
def test_invalid_rate_is_rejected(sample_rate):
    with pytest.raises(VchubError, match=f"sample_rate .* 8000 to 384000, not '?{sample_rate}"):
        vchub.convert(SOURCE_PATH, system="source", sample_rate=sample_rate)


@pytest.mark.parametrize(
    ("function", "source"),
    [
        (vchub.convert, SOURCE_PATH),
        (vchub.stream, SOURCE_PATH),
        (vchub.speak, "Hello."),
        (vchub.sing, "C4 D4\nlyrics: la la"),
    ],
)
def test_rate_that_the_format_lacks_is_rejected(tmp_path, function, source):
    with pytest.raises(VchubError, match=r"sample_rate=96000: .* only 8000, .*, 48000 Hz"):
        function(source, tmp_path / "out.mp3", voice=REFERENCE_PATH, sample_rate=96_000)


def test_stream_resamples_a_file_but_not_raw_pcm(clip_path, tmp_path):
    vchub.stream(clip_path, tmp_path / "out.wav", voice=REFERENCE_PATH, sample_rate=48_000)
    output = read_audio(tmp_path / "out.wav")
    assert (output.rate, output.seconds) == (48_000, read_audio(clip_path).seconds)
    with pytest.raises(VchubError, match="sample_rate=48000 applies only to an output file"):
        vchub.stream(clip_path, io.BytesIO(), voice=REFERENCE_PATH, sample_rate=48_000)


def test_resumed_run_keeps_only_outputs_of_the_requested_rate(tmp_path):
    table_path = write_cases(tmp_path, 1)

    def resume_run(sample_rate):
        arguments = {"system": "source", "resume": True, "sample_rate": sample_rate}
        [path] = vchub.run(table_path, tmp_path / "outputs", **arguments)
        return read_audio(path).rate, path.stat().st_mtime_ns

    first, repeated, changed, default = map(resume_run, (8000, 8000, 48_000, None))
    assert first == repeated
    assert [first[0], changed[0], default[0]] == [8000, 48_000, read_audio(SOURCE_PATH).rate]


def test_run_resamples_synthesized_speech(tmp_path):
    rows = [{"id": "a", "text": "Hello.", "reference": REFERENCE_PATH}]
    table_path = write_rows(tmp_path / "cases.csv", rows)
    [path] = vchub.run(table_path, tmp_path / "outputs", system="make-a-voice", sample_rate=8000)
    assert read_audio(path).rate == 8000


def test_plugin_option_named_sample_rate_receives_the_flag(clip_path, tmp_path):
    code = "shutil.copy(sys.argv[1], sys.argv[2]); open('rate.txt', 'w').write(sys.argv[3])"
    options = {"sample_rate": {"default": 40, "minimum": 32, "maximum": 48}}
    add_script_plugin(tmp_path, code, ("{source}", "{output}", "{sample_rate}"), options=options)
    arguments = ["--system", "mine", "--voice", REFERENCE_PATH, "--sample-rate", 32]
    assert run_cli("convert", clip_path, "-o", tmp_path / "out.wav", *arguments).stderr == ""
    assert (tmp_path / "rate.txt").read_text() == "32"
    assert read_audio(tmp_path / "out.wav").rate == read_audio(clip_path).rate
