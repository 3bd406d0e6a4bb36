"""Running, scoring and benchmarking the emotion task."""

import shutil
from itertools import product

import numpy as np
import pandas as pd
import pytest

import vchub
from tests.helpers.audio import REFERENCE_PATH, SOURCE_PATH
from vchub import VchubError
from vchub.evaluation.cases import read_cases
from vchub.evaluation.suites.suite import Suite


@pytest.mark.usefixtures("fast_adaptation")
def test_resume_regenerates_only_cases_whose_label_or_clip_changed(tmp_path):
    cases_path = tmp_path / "cases.csv"
    output_directory = tmp_path / "outputs"
    shutil.copy(REFERENCE_PATH, tmp_path / "emotion.flac")
    cases = pd.DataFrame(
        {"id": ["a", "b"], "source": SOURCE_PATH, "emotion": ["Joy", "emotion.flac"]}
    )

    def run_and_get_modification_times():
        cases.to_csv(cases_path, index=False)
        paths = vchub.run(cases_path, output_directory, system="prosody-shift", resume=True)
        return np.array([path.stat().st_mtime_ns for path in paths])

    first_times = run_and_get_modification_times()
    cases.loc[0, "emotion"] = "sad"
    second_times = run_and_get_modification_times()
    assert (second_times != first_times).tolist() == [True, False]
    shutil.copy(SOURCE_PATH, tmp_path / "emotion.flac")
    third_times = run_and_get_modification_times()
    assert (third_times != second_times).tolist() == [False, True]

    # For a clip, the target emotion is the judge's prediction on it.
    leaderboard = vchub.score(
        cases_path, {"baseline": output_directory}, tmp_path / "run", metrics="emotion"
    )
    clip_emotion = vchub.score_clip(SOURCE_PATH, metrics="emotion")["emotion_heard"]
    assert leaderboard.scores().emotion_wanted.tolist() == ["sad", clip_emotion]
    assert "the one that the judge hears in its clip" in str(leaderboard)


def test_actor_suite_uses_complete_test_sentences_regardless_of_row_order(tmp_path):
    # Actor c is in the training split, and sentence u has no sad utterance.
    rows = [
        {
            "path": f"{actor}{text}{emotion}.wav",
            "speaker": actor,
            "text": text,
            "emotion": emotion,
            "split": "train" if actor == "c" else "Test",
        }
        for actor, text, emotion in product("abc", "uvwxyz", ["NEU", "anger", "happy", "sad"])
        if (text, emotion) != ("u", "sad")
    ]
    for row in rows:
        (tmp_path / row["path"]).touch()

    def build_cases(index_rows):
        pd.DataFrame(index_rows).to_csv(tmp_path / "index.csv", index=False)
        table_path, _ = Suite.find("emotion-actors").build_cases_table(tmp_path, tmp_path)
        return read_cases(table_path, needs_reference=False)

    cases = build_cases(rows)
    assert len(cases) == 2 * 4 * 3  # Actors, sentences per actor, and target emotions.
    assert cases == build_cases(rows[::-1])
    for case in cases:
        actor, text = case.get_field("speaker"), case.get_field("text")
        assert actor != "c"
        assert text != "u"
        assert case.source.stem == f"{actor}{text}NEU"
        assert case.clips["truth"].stem.startswith(f"{actor}{text}{case.emotion[:3]}")


def test_ablation_suite_has_one_row_per_variant(tmp_path):
    cases_path = tmp_path / "cases.csv"
    cases_path.write_text(f"id,source,reference\na,{SOURCE_PATH},{REFERENCE_PATH}\n")
    suite_path = tmp_path / "suite.toml"
    suite_path.write_text(
        'cases = "cases.csv"\nemotions = ["angry", "sad"]\nmetrics = ["secs"]\nby = ["emotion"]\n'
        'variants."zero strength" = { system = "prosody-shift", options = { strength = 0 } }'
    )
    leaderboard = vchub.bench(suite_path, tmp_path / "run")
    assert leaderboard.results.stamp["task"] == "emotion"
    assert leaderboard.table.secs["zero strength"] == pytest.approx(1, abs=0.005)
    assert list(leaderboard.compute_breakdown("emotion")) == ["angry", "sad"]
    with pytest.raises(VchubError, match="needs --weights: a directory that contains full/"):
        vchub.bench("vec-tok-ablation", tmp_path / "other-run", data=cases_path)
