"""`score` with real judges: failed outputs, invalid arguments and each task's defaults."""

import os

import numpy as np
import pytest

import vchub
from tests.helpers.audio import (
    REFERENCE_PATH,
    SAMPLES_DIRECTORY,
    SOURCE_PATH,
    encode_audio,
    make_noise,
)
from tests.helpers.cli import run_cli
from tests.helpers.scoring_data import read_rows, write_cases, write_clip, write_rows
from vchub import Audio, VchubError
from vchub.evaluation.scoring.config import ScoringConfig, find_judge
from vchub.manifests import TableLimits
from vchub.tasks import Task
from vchub.ui.tabs.evaluate import DEFAULT_JUDGES, select_table_metrics

TABLE_PATH = SAMPLES_DIRECTORY / "cases.csv"
SILENCE = Audio(np.zeros(32000), 16000)
FAILURE_SCORES = {"wer": 1, "cer": 1, "secs": 0, "leak": 1, "mos": 1, "pitch_corr": 0, "ffe": 1}


@pytest.fixture
def output_directory(tmp_path):
    directory = tmp_path / "outputs"
    directory.mkdir()
    return directory


def test_replaced_file_is_rescored_despite_equal_name_size_and_mtime(
    tmp_path, output_directory, monkeypatch
):
    monkeypatch.setattr("vchub.evaluation.cache.MIN_FILE_AGE_NS", 0)
    table_path = write_cases(tmp_path, 1)
    output_path = write_clip(output_directory / "case0.wav")

    def measure_similarity():
        outputs = {"system": output_directory}
        leaderboard = vchub.score(table_path, outputs, tmp_path / "run", metrics="secs")
        return leaderboard.table["secs"]["system"]

    initial_similarity, initial_stat = measure_similarity(), output_path.stat()
    output_path.write_bytes((tmp_path / "reference.wav").read_bytes())
    os.utime(output_path, ns=(initial_stat.st_atime_ns, initial_stat.st_mtime_ns))
    assert output_path.stat().st_size == initial_stat.st_size
    assert measure_similarity() > initial_similarity + 0.2


def test_each_failure_status_is_counted_and_gets_failure_scores(tmp_path, output_directory):
    speech = vchub.read_audio(write_clip(output_directory / "ok.wav"))
    (output_directory / "empty.wav").touch()
    (output_directory / "unreadable.wav").write_text("not audio")
    SILENCE.save(output_directory / "silent.wav")
    nan_samples = np.r_[speech.samples, np.full(speech.rate, np.nan)]
    encode_audio(output_directory / "nan.wav", Audio(nan_samples, speech.rate), "pcm_f32le")
    make_noise(0.1).save(output_directory / "too-short.wav")
    make_noise(3, 0.01).save(output_directory / "no-speech.wav")
    statuses = ["ok", "missing", "empty", "unreadable", "silent", "nan", "too-short", "no-speech"]
    [fields] = read_rows(write_cases(tmp_path, 1, text="The last ferry leaves", language=""))
    table_path = write_rows(tmp_path / "cases.csv", [fields | {"id": name} for name in statuses])

    leaderboard = vchub.score(table_path, {"system": output_directory}, tmp_path / "run", demo=8)
    rows = read_rows(tmp_path / "run" / "scores.csv")
    assert [row["status"] for row in rows] == statuses
    for failed_row in rows[1:]:
        assert {name: float(failed_row[name]) for name in FAILURE_SCORES} == FAILURE_SCORES
    summary = leaderboard.table.loc["system"]
    assert summary["failures"] == 7
    assert summary["secs"] == pytest.approx(float(rows[0]["secs"]) / 8, abs=1e-5)
    assert "system failed on 7 of 8 cases" in str(leaderboard)


def test_earlier_output_is_not_scored_after_failed_conversion(tmp_path, output_directory):
    table_path = write_cases(tmp_path, 1, reference="voice.wav")
    vchub.read_audio(SOURCE_PATH).save(tmp_path / "voice.wav")
    vchub.run(table_path, output_directory, system="pitch-shift")
    make_noise(3).save(tmp_path / "voice.wav")
    with pytest.raises(VchubError, match="no speech"):
        vchub.run(table_path, output_directory, system="pitch-shift")
    outputs = {"system": output_directory}
    leaderboard = vchub.score(table_path, outputs, tmp_path / "run", metrics="secs")
    assert leaderboard.count_failures("system") == {"failed": 1}


def test_every_table_error_is_reported_before_models_are_accessed(tmp_path):
    (tmp_path / "bad.wav").write_text("not audio")
    SILENCE.save(tmp_path / "quiet.wav")
    lines = [
        "id,source,language",
        f"a,{SOURCE_PATH},",
        f"A,{SOURCE_PATH},",
        f"../up,{SOURCE_PATH},",
        "b,gone.wav,",
        "c,bad.wav,",
        "d,quiet.wav,elvish",
        "e,,",
    ]
    table_path = tmp_path / "cases.csv"
    table_path.write_text("\n".join(lines))
    with pytest.raises(VchubError) as error_info:
        vchub.score(table_path, {"a": tmp_path}, tmp_path / "run", models={"whisper": "no model"})
    for expected_message in [
        "3: the id 'A'",
        "4: the id '../up'",
        "5: there is no file",
        "bad.wav: it is damaged",
        "quiet.wav: it is silent",
        "7: there is no language",
        "8: it has no source",
    ]:
        assert expected_message in str(error_info.value)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["--metrics", "wer,bleu"], "no metric or judge 'bleu'"),
        (["--by", "accent"], "no column 'accent'"),
        (["--outputs", "MINE=."], "differ in more than letter case"),
        (["--outputs", "other=nowhere"], "nowhere: no such file"),
        (["--outputs", "other"], "NAME=PATH"),
        (["--protocol", "mine"], "choose from seed-tts-eval"),
        (["--demo", "-1"], "demo page has 1 to"),
        (["--metrics", "utmos"], "utmos22_strong_step7459_v1.pt"),
        (["--protocol", "seed-tts-eval", "--metrics", "secs"], "wavlm_large_finetune.pth"),
    ],
)
def test_invalid_argument_is_reported_and_writes_nothing(tmp_path, arguments, expected_message):
    process = run_cli(
        "score", TABLE_PATH, "--outputs", "mine=.", "-o", "run", *arguments, cwd=tmp_path
    )
    assert expected_message in process.stderr
    assert process.returncode == 1
    assert not (tmp_path / "run").exists()


def test_limits_are_taken_from_arguments(tmp_path, output_directory):
    arguments = write_cases(tmp_path, 2), {"system": output_directory}, tmp_path / "run"
    with pytest.raises(VchubError, match="6 score rows, over the limit of 5"):
        vchub.score(*arguments, max_score_rows=5)
    with pytest.raises(VchubError, match=r"cases\.csv.* MB"):
        vchub.score(*arguments, table_limits=TableLimits(max_mb=1e-5))


def test_unrelated_report_file_is_not_overwritten(tmp_path):
    (tmp_path / "scores.csv").write_text("mine")
    with pytest.raises(VchubError, match="not from vchub"):
        vchub.score(TABLE_PATH, {"system": tmp_path}, tmp_path)


def test_emotion_table_gets_emotion_leaderboard(tmp_path, output_directory):
    labels = ["neutral", "ANGER", "bored", "sad"]
    for label in labels[:3]:
        vchub.read_audio(SOURCE_PATH).save(output_directory / f"{label}.wav")
    rows = [{"id": label, "source": SOURCE_PATH, "emotion": label} for label in labels]
    table_path = write_rows(tmp_path / "cases.csv", rows)
    outputs = {"system": output_directory}
    leaderboard = vchub.score(table_path, outputs, tmp_path / "run", metrics="emotion,secs")
    scores = leaderboard.scores()
    assert leaderboard.results.stamp["task"] == "emotion"
    assert scores["emotion"].fillna(-1).tolist() == [1, 0, -1, 0]
    assert scores["emotion_judge_accuracy"].min() >= 0.8
    assert scores["secs"][0] > 0.99
    assert "the judge knows angry, happy, neutral, sad" in str(leaderboard)


def test_emotion_is_scored_only_in_emotion_task(tmp_path, caplog):
    table_path = write_cases(tmp_path, 1, emotion="angry", text="The last ferry")
    vchub.run(table_path, tmp_path / "baseline", system="source")
    assert "source ignores the table's emotion column" in caplog.text
    leaderboard = vchub.score(table_path, {"baseline": tmp_path / "baseline"}, tmp_path / "emotion")
    stamp = leaderboard.results.stamp
    assert stamp["task"] == "emotion"
    assert set(stamp["judges"]) == {"emotion", "whisper", "resemblyzer", "distill-mos"}
    assert "baseline takes no emotion" in str(leaderboard)

    # `score` uses the task that `run` was given.
    vchub.run(table_path, tmp_path / "voice", system="source", task="zero-shot")
    outputs = {"voice": tmp_path / "voice"}
    leaderboard = vchub.score(table_path, outputs, tmp_path / "run", cache=tmp_path / "emotion")
    stamp = leaderboard.results.stamp
    assert stamp["task"] == "zero-shot"
    assert set(stamp["judges"]) == {"whisper", "resemblyzer", "distill-mos", "pitch"}


def test_task_of_one_baseline_does_not_override_task_of_table(tmp_path):
    table_path = write_cases(tmp_path, 1, emotion="angry", reference=REFERENCE_PATH)
    outputs = {name: tmp_path / name for name in ("inferred", "baseline")}
    vchub.run(table_path, outputs["inferred"], system="source")
    vchub.run(table_path, outputs["baseline"], system="source", task="zero-shot")
    leaderboard = vchub.score(table_path, outputs, tmp_path / "run", metrics="secs")
    assert leaderboard.results.stamp["task"] == "emotion"


@pytest.mark.parametrize("task", [task for task in Task if task.spec.primary_metric != "secs"])
def test_primary_metric_is_scored_by_default_and_in_app(task):
    assert select_table_metrics(DEFAULT_JUDGES[::-1], task) is None
    for metrics in task.spec.default_metrics, select_table_metrics(["dnsmos"], task):
        assert find_judge(task.spec.primary_metric) in ScoringConfig.from_arguments(metrics).models
