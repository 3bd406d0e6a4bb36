"""Batch runs and scoring of speech synthesis, singing synthesis and singing conversion."""

import numpy as np
import pandas as pd
import pytest
import torch

import vchub
from tests.helpers.audio import (
    OTHER_REFERENCE_PATH,
    REFERENCE_PATH,
    REPOSITORY_ROOT,
    SAMPLES_DIRECTORY,
    SOURCE_PATH,
    load_waveform,
    make_harmonic_tone,
)
from vchub import Audio, VchubError
from vchub.dsp.constants import SAMPLE_RATE
from vchub.evaluation.cases import read_cases
from vchub.evaluation.judges.clip import Clip, SungClip
from vchub.evaluation.suites.suite import Suite
from vchub.music.contour import midi_to_hz

MELODY = (72, 76, 79, 84)  # MIDI note numbers, up to C6.
RIVAL_PATH = SAMPLES_DIRECTORY / "american-woman-voice.flac"


def make_melody(pitches, lead_in_seconds=0.0):
    tones = [make_harmonic_tone(midi_to_hz(pitch), 0.5).samples for pitch in pitches]
    lead_in = np.zeros(round(SAMPLE_RATE * lead_in_seconds))
    return Audio(np.concatenate([lead_in, *tones]), SAMPLE_RATE)


def write_case(directory, **fields):
    path = directory / "cases.csv"
    pd.DataFrame([{"id": "a", **fields}]).to_csv(path, index=False)
    return path


def score_outputs(directory, case, audio_by_system, metrics):
    for system, audio in audio_by_system.items():
        audio.save(directory / system / "a.wav")
    outputs = {system: directory / system for system in audio_by_system}
    return vchub.score(write_case(directory, **case), outputs, directory / "run", metrics=metrics)


def test_tuning_allows_only_a_global_octave_shift(tmp_path):
    (tmp_path / "score.txt").write_text("tempo=120 C5 E5 G5 C6\nlyrics: la la la la")
    assert [note.pitch for note in vchub.read_song(tmp_path / "score.txt").notes] == list(MELODY)
    outputs = {
        "exact": make_melody(MELODY, 0.5),
        "lower": make_melody(np.add(MELODY, -24.3)),
        "sharp": make_melody(np.add(MELODY, -11.3)),
        "octave-error": make_melody([*MELODY[:3], 72]),
        "short": make_melody(MELODY[:2]),
        "silent": Audio(np.zeros(2 * SAMPLE_RATE), SAMPLE_RATE),
    }
    case = {"score": "score.txt", "reference": REFERENCE_PATH}
    leaderboard = score_outputs(tmp_path, case, outputs, "tuning")
    assert leaderboard.results.stamp["task"] == "singing"
    assert leaderboard.table.notes_in_tune[list(outputs)].tolist() == [1, 1, 0, 0.75, 0.5, 0]
    assert leaderboard.table.octave_shift[["exact", "lower"]].tolist() == [0, -2]


def test_transposed_conversion_correlates_but_is_out_of_key(tmp_path):
    case = {"source": make_melody(MELODY).save(tmp_path / "song.wav"), "task": "singing-conversion"}
    outputs = {"octave": make_melody(np.add(MELODY, -12)), "fifth": make_melody(np.add(MELODY, -7))}
    leaderboard = score_outputs(tmp_path, case, outputs, "pitch,tuning")
    assert leaderboard.table.pitch_corr.min() > 0.98
    assert leaderboard.table.in_key["octave"] > 0.9 > 0.1 > leaderboard.table.in_key["fifth"]
    assert "Pitch correlation" in str(leaderboard)


def test_closer_metric_compares_the_reference_with_the_rival(tmp_path):
    case = {"reference": REFERENCE_PATH, "rival": RIVAL_PATH}
    outputs = {
        accent: vchub.read_audio(SAMPLES_DIRECTORY / f"{accent}-woman-line.flac")
        for accent in ("british", "american")
    }
    leaderboard = score_outputs(tmp_path, case, outputs, "secs")
    assert leaderboard.table.closer[list(outputs)].tolist() == [1, 0]
    assert "Leak" not in str(leaderboard)


def test_sung_clip_is_transcribed_where_vad_detects_no_speech():
    waveform = load_waveform(make_melody(MELODY))
    assert not list(Clip(waveform).iter_utterances())
    assert torch.equal(torch.cat(list(SungClip(waveform).iter_utterances())), waveform)


@pytest.mark.parametrize(
    ("case", "options", "expected_message"),
    [
        ({"text": "Hello."}, {"system": "myna"}, "myna does not speak; choose from kokoro-myna"),
        ({"score": "gone.mid"}, {}, "line 2: there is no file .*gone.mid"),
        ({"score": "C4 la"}, {"task": "singing"}, "line 2: score must be a file"),
        (
            {"source": SOURCE_PATH},
            {"system": "kokoro-myna"},
            "converts no recording; choose from myna",
        ),
        ({"source": SOURCE_PATH}, {"task": "humming"}, "There is no task"),
        ({"speaker": "a"}, {}, "source"),
    ],
)
def test_case_that_does_not_match_the_task_is_rejected(tmp_path, case, options, expected_message):
    cases_path = write_case(tmp_path, reference=REFERENCE_PATH, **case)
    with pytest.raises(VchubError, match=expected_message):
        vchub.run(cases_path, tmp_path / "out", **options)


@pytest.mark.usefixtures("fast_adaptation")
def test_resume_regenerates_an_output_only_if_its_text_or_score_changed(tmp_path):
    def run_and_get_mtime(**fields):
        cases_path = write_case(tmp_path, reference=REFERENCE_PATH, **fields)
        [output_path] = vchub.run(cases_path, tmp_path / "out", resume=True, fit_steps=0)
        return output_path.stat().st_mtime_ns

    text_mtime = run_and_get_mtime(text="Yes.")
    assert run_and_get_mtime(text="Yes.") == text_mtime
    assert run_and_get_mtime(text="No.") != text_mtime
    score_path = tmp_path / "score.txt"
    score_path.write_text("C4")
    score_mtime = run_and_get_mtime(score=score_path.name, text="go")
    score_path.write_text("D4")
    assert run_and_get_mtime(score=score_path.name, text="go") != score_mtime
    leaderboard = vchub.score(
        tmp_path / "cases.csv", {"s": tmp_path / "out"}, tmp_path / "run", language="en"
    )
    assert leaderboard.scores()[["notes_in_tune", "said_lyrics"]].to_numpy().tolist() == [[1, "go"]]


def test_synthesis_suites_derive_references_and_rivals_from_conversion_cases(tmp_path):
    data_path = tmp_path / "cases.csv"
    pd.DataFrame(
        {
            "id": ["a", "b", "c"],
            "source": SOURCE_PATH,
            "reference": [REFERENCE_PATH, RIVAL_PATH, OTHER_REFERENCE_PATH],
            "speaker": ["a", "b", "c"],
            "pair": ["m-f", "m-f", "m-m"],
            "text": "SO BE IT",
        }
    ).to_csv(data_path, index=False)
    songs_path = tmp_path / "songs.csv"
    songs_path.write_text(f"path,speaker\n{REFERENCE_PATH},vocalset-f2\n{SOURCE_PATH},vocalset-m1")

    def build_cases(task, songs=None):
        cases_path = Suite.find(task).build_cases_table(data_path, tmp_path, songs=songs)[0]
        return read_cases(cases_path, True, task)

    speech_cases = build_cases("speech")
    assert [case.clips.get("rival") for case in speech_cases] == [RIVAL_PATH, REFERENCE_PATH, None]
    assert speech_cases[0].get_field("text") == "So be it"
    assert len({case.score for case in build_cases("singing") if not case.get_field("text")}) == 3
    assert {case.source for case in build_cases("singing-conversion", songs_path)} == {SOURCE_PATH}
    with pytest.raises(VchubError, match="needs --songs"):
        build_cases("singing-conversion")


def test_every_published_leaderboard_has_its_suite():
    for directory in (REPOSITORY_ROOT / "eval").iterdir():
        suite = Suite.find(directory.name)
        for page in directory.glob("results/leaderboard.md"):
            assert page.read_text("utf-8").startswith(f"# {suite.title}: ")
