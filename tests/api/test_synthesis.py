"""Speech synthesis, singing synthesis and singing conversion, with the shipped models."""

import re

import jiwer
import numpy as np
import pytest
import torch

from tests.helpers.audio import (
    OTHER_REFERENCE_PATH,
    REFERENCE_PATH,
    SAMPLES_DIRECTORY,
    load_waveform,
    make_harmonic_tone,
    measure_median_f0,
)
from tests.helpers.cli import run_cli
from vchub import Audio, CancelledError, VchubError, convert, read_audio, read_song, sing, speak
from vchub.api.limits import RequestLimits
from vchub.dsp.f0_tracking import track_singing_f0
from vchub.evaluation.judges.clip import Clip
from vchub.evaluation.judges.whisper import LyricsJudge
from vchub.music.contour import hz_to_midi, midi_to_hz

UNADAPTED_VOICE = {"voice": REFERENCE_PATH, "fit_steps": 0}
UNADAPTED_LOW_VOICE = {"voice": OTHER_REFERENCE_PATH, "fit_steps": 0}


@pytest.fixture(scope="module")
def transcribe():
    whisper = LyricsJudge("openai/whisper-base", torch.device("cpu"), torch.float32)

    @torch.no_grad()
    def transcribe_words(audio, language="en"):
        text = whisper.observe_all([Clip(load_waveform(audio), language=language)])[0]["text"]
        return " ".join(re.findall(r"\w+", text.lower()))

    return transcribe_words


def measure_note_errors(audio, song):
    """Return each note's pitch error in semitones, at a quarter of its duration."""
    sung_pitches = hz_to_midi(track_singing_f0(load_waveform(audio)).numpy())  # 100 per second.
    return np.array(
        [sung_pitches[round(75 * note.start + 25 * note.end)] - note.pitch for note in song.notes]
    )


def test_speech_is_intelligible_and_has_the_reference_f0(transcribe, tmp_path):
    text = "Dr. Brown has 3 cats.\n\nThey sleep all day."
    path = speak(text, tmp_path / "cats.flac", **UNADAPTED_VOICE)
    assert re.fullmatch("(dr|doctor) brown has (3|three) cats they sleep all day", transcribe(path))
    assert measure_median_f0(path) == pytest.approx(measure_median_f0(REFERENCE_PATH), rel=0.1)


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("es", "mi hermana vive en una casa pequeña con dos perros"),
        ("French", "je voudrais un café et un morceau de pain"),
        ("it", "la mia casa è molto grande e ha un bel giardino"),
        ("pt-BR", "eu gosto muito de você e da sua família inteira"),
    ],
)
def test_english_reference_speaks_other_languages(transcribe, language, text):
    output = speak(text, language=language, **UNADAPTED_VOICE)
    assert jiwer.cer(text, transcribe(output, language[:2].lower())) < 0.25


def test_speech_is_deterministic_and_speed_changes_only_its_duration():
    normal, repeated, fast = (
        speak("Good morning to you.", speed=speed, **UNADAPTED_VOICE) for speed in (1, 1, 2)
    )
    assert np.array_equal(normal.samples, repeated.samples)
    assert fast.seconds == pytest.approx(normal.seconds / 2, rel=0.1)
    assert measure_median_f0(fast) == pytest.approx(measure_median_f0(normal), rel=0.05)


def test_song_is_intelligible_and_in_tune(transcribe):
    song = read_song(SAMPLES_DIRECTORY / "scores" / "twinkle.txt")
    output = sing(song, transpose=-3, fit_octave=False, **UNADAPTED_VOICE)
    assert measure_note_errors(output, song) == pytest.approx(-3, abs=0.5)
    assert transcribe(output) == "twinkle twinkle little star how i wonder what you are"


def test_song_reaches_c6_and_keeps_its_rests():
    song = read_song("C5 G5 r:2 C6:2", lyrics="la")
    output = sing(song, fit_octave=False, **UNADAPTED_VOICE)
    assert measure_note_errors(output, song) == pytest.approx(0, abs=0.5)
    assert not output.samples[int(1.7 * output.rate) : int(2.2 * output.rate)].any()


def test_song_is_moved_by_octaves_into_the_voice_range():
    song = read_song("C5 G5 r:2 C6:2", lyrics="la")
    output = sing(song, **UNADAPTED_LOW_VOICE)
    assert measure_note_errors(output, song) == pytest.approx(-24, abs=0.5)


@pytest.mark.parametrize(("semitones", "expected_shift"), [(0, -24), (2, -22), (24, 0)])
def test_singing_conversion_keeps_the_melody(semitones, expected_shift):
    song = read_song("C5 E5 G5 C6 G5", lyrics="la")
    tones = [make_harmonic_tone(float(midi_to_hz(note.pitch)), 0.5).samples for note in song.notes]
    source = Audio(np.concatenate([np.zeros(8000), *tones]), 16_000)
    output = convert(source, singing=True, semitones=semitones, **UNADAPTED_LOW_VOICE)
    assert measure_note_errors(output, song) == pytest.approx(expected_shift, abs=0.3)


@pytest.mark.parametrize(
    ("synthesize", "source", "arguments", "message"),
    [
        (speak, " \n...", {}, "no words. Type something"),
        (speak, "Hallo", {"language": "de"}, r"does not speak 'de'; choose from en \(English\)"),
        (speak, "你好", {}, "Latin alphabet"),
        (speak, "Hello", {"speed": 9}, "from 0.5 to 2"),
        (speak, "Hello", {"system": "myna"}, "does not speak; choose from kokoro-myna"),
        (
            sing,
            "C4 C6",
            {"lyrics": "la", "transpose": 2, "fit_octave": False},
            "D4 to D6.*Lower it by 2 semitones",
        ),
        (
            sing,
            "C4 C6",
            {"lyrics": "la", "transpose": 0.25, "fit_octave": False},
            r"to C6 \+ 25 cents, and the range is .* to C6\. Lower it by 0\.25 semitones",
        ),
    ],
)
def test_invalid_argument_raises_a_descriptive_error(synthesize, source, arguments, message):
    with pytest.raises(VchubError, match=message):
        synthesize(source, voice=REFERENCE_PATH, **arguments)


def test_output_duration_is_limited_even_for_a_short_input():
    limits = RequestLimits(max_output_seconds=120)
    with pytest.raises(VchubError, match=r"The song would last .* the limit is 2 minutes"):
        sing("r:900 C4", lyrics="la", limits=limits, **UNADAPTED_VOICE)
    with pytest.raises(VchubError, match="The text would last about 175 seconds"):
        speak("9" * 400, limits=limits, **UNADAPTED_VOICE)


def test_cancellation_leaves_no_file(tmp_path):
    def cancel_synthesis(fraction, stage):
        if stage == "Speaking":
            raise CancelledError

    with pytest.raises(CancelledError):
        speak("Hello.", tmp_path / "hello.wav", progress=cancel_synthesis, **UNADAPTED_VOICE)
    assert not list(tmp_path.iterdir())


def test_speak_command_reads_a_text_file_with_a_byte_order_mark(tmp_path):
    (tmp_path / "text.txt").write_text("Café time.\r\n", "utf-8-sig")
    arguments = ["--file", "text.txt", "--voice", REFERENCE_PATH, "--fit-steps", 0, "-o", "out.wav"]
    assert run_cli("speak", *arguments, cwd=tmp_path).stdout == "out.wav\n"
    assert 0.7 < read_audio(tmp_path / "out.wav").seconds < 2.5


def test_sing_command_rejects_more_syllables_than_notes(tmp_path):
    arguments = ["C4 D4", "--lyrics", "one two three", "--voice", REFERENCE_PATH, "-o", "out.wav"]
    result = run_cli("sing", *arguments, "--fit-steps", 0, cwd=tmp_path)
    assert result.returncode == 1
    assert result.stderr.startswith("The lyrics have 3 syllables")
