"""Scoring into a run directory that has results, including old or damaged ones."""

import json
import os
import shutil
import sqlite3
import struct
import tempfile
from contextlib import closing, contextmanager
from dataclasses import asdict
from pathlib import Path

import pytest

import vchub
from tests.helpers.audio import REFERENCE_PATH
from tests.helpers.scoring_data import (
    read_rows,
    record_judge_requests,
    write_cases,
    write_clip,
    write_outputs,
)
from vchub import VchubError
from vchub.evaluation.generation.manifest import MANIFEST_FILENAME
from vchub.evaluation.judges.pinning import resolve_model_path
from vchub.evaluation.judges.registry import RESEMBLYZER_MODEL
from vchub.evaluation.reports import write_run
from vchub.evaluation.results import LISTENING_SCORES_FILENAME, SOURCE_ROW, ListeningScore, Results

LISTENING_SCORE = ListeningScore(
    "mos", "MOS", 3.5, 3.0, 4.0, 1, 8, False, False, {"case0": 3.0, "case1": 4.0}
)
RATED_SYSTEMS = {"a", "b", SOURCE_ROW}
UNPRIVILEGED_UID = 65534


def score_systems(directory, names="ab", metrics="secs", **options):
    outputs = {name: directory / name for name in names}
    return vchub.score(
        directory / "cases.csv", outputs, directory / "run", metrics=metrics, **options
    )


def get_rated_systems(leaderboard):
    return {name for name, system in leaderboard.results.systems.items() if system.listening_scores}


def execute_sql(database_path, statement):
    with closing(sqlite3.connect(database_path)) as database, database:
        database.execute(statement)


def convert_to_release_0_4_1(run_directory):
    """That release had inline listening scores, no digests or backup, and another normalizer."""
    path = run_directory / "results.jsonl"
    header, *system_lines = map(json.loads, path.read_text().splitlines())
    header["format"] = 1
    header["stamp"]["normaliser"] = "vchub/0"
    for metric in header["metrics"]:
        del metric["kind"]
    for name, line in zip(header["systems"], system_lines, strict=True):
        del line["digests"], line["case_notes"]
        if name in RATED_SYSTEMS:
            line["heard"] = {"test": asdict(LISTENING_SCORE)}
    path.write_text("".join(json.dumps(line) + "\n" for line in [header, *system_lines]))
    (run_directory / LISTENING_SCORES_FILENAME).unlink()
    execute_sql(run_directory / "cache.sqlite", "DELETE FROM work WHERE key LIKE 'backup:%'")


@contextmanager
def drop_root_privileges():
    """File modes do not restrict root."""
    uid = os.geteuid()
    os.seteuid(uid or UNPRIVILEGED_UID)
    try:
        yield
    finally:
        os.seteuid(uid)


@pytest.fixture(scope="module")
def template_directory(tmp_path_factory):
    """Cases, the outputs of systems a and b, and a run with secs and listening scores."""
    directory = tmp_path_factory.mktemp("scored")
    write_cases(directory)
    write_outputs(directory / "a")
    write_outputs(directory / "b", start_seconds=1)
    results = score_systems(directory, title="Mine").results
    results.set_listening_scores("test", dict.fromkeys(RATED_SYSTEMS, LISTENING_SCORE))
    write_run(results, directory / "run")
    return directory


@pytest.fixture
def directory(template_directory, tmp_path):
    return shutil.copytree(template_directory, tmp_path / "copy")


@pytest.fixture
def run_directory(directory):
    return directory / "run"


def test_added_metric_keeps_earlier_columns_and_listening_scores(directory, run_directory):
    expected_similarity = vchub.report(run_directory).table["secs"]
    leaderboard = score_systems(directory, metrics="pitch")
    assert leaderboard.table["secs"].equals(expected_similarity)
    assert leaderboard.table["pitch_corr"][SOURCE_ROW] == pytest.approx(1)
    assert get_rated_systems(leaderboard) == RATED_SYSTEMS
    assert "listeners_mos" in (run_directory / "leaderboard.csv").read_text()
    assert leaderboard.results.title == "Mine"
    assert not (run_directory / "previous").exists()


def test_changed_output_removes_only_its_system_listening_score(directory, run_directory, caplog):
    write_clip(directory / "a" / "case1.wav", recording=REFERENCE_PATH)
    leaderboard = score_systems(directory, "a")
    assert get_rated_systems(leaderboard) == {"b", SOURCE_ROW}
    assert get_rated_systems(vchub.report(run_directory)) == {"b", SOURCE_ROW}
    assert leaderboard.scores(["a"])["secs"][1] == pytest.approx(1, abs=1e-3)
    assert "Removed the listeners' MOS of a" in caplog.text


def test_inherited_judge_keeps_its_local_model(directory, run_directory):
    shutil.rmtree(run_directory)
    model_path = shutil.copy(resolve_model_path(RESEMBLYZER_MODEL), directory / "local.safetensors")
    score_systems(directory, "a", models={"resemblyzer": model_path})
    leaderboard = score_systems(directory, "a", metrics="pitch")
    assert leaderboard.results.stamp["judges"]["resemblyzer"]["model"] == "local.safetensors"
    (run_directory / "cache.sqlite").unlink()
    with pytest.raises(VchubError, match="Add --model resemblyzer=PATH"):
        score_systems(directory, "a", metrics="pitch")


def test_run_of_release_0_4_1_is_archived_and_keeps_listening_scores(directory, run_directory):
    convert_to_release_0_4_1(run_directory)
    original = vchub.report(run_directory)
    with pytest.raises(VchubError, match="scores for b differ in normaliser"):
        score_systems(directory, "a")
    write_clip(directory / "b" / "case1.wav", recording=REFERENCE_PATH)
    assert get_rated_systems(score_systems(directory)) == {"a", SOURCE_ROW}
    archived = vchub.report(run_directory / "previous" / original.results.stamp_id)
    assert archived.table.equals(original.table)
    assert get_rated_systems(archived) == RATED_SYSTEMS


def test_rows_cached_by_release_0_5_0_are_reused(directory, run_directory):
    execute_sql(
        run_directory / "cache.sqlite",
        "UPDATE work SET value = json_set(json_remove(CAST(value AS TEXT), '$._notes'), "
        "'$.notes', 'one; two') WHERE CAST(value AS TEXT) LIKE '{\"status\"%\"notes\"%'",
    )
    with record_judge_requests() as requests:
        leaderboard = score_systems(directory)
    assert requests == []
    assert leaderboard.results.systems["a"].case_note_counts == {"one": 2, "two": 2}


@pytest.mark.parametrize("fraction", [0, 0.1, 0.7, 0.99])
def test_truncated_results_are_restored_from_cache(directory, run_directory, fraction):
    path = run_directory / "results.jsonl"
    expected_table = vchub.report(run_directory).table
    os.truncate(path, int(path.stat().st_size * fraction))
    assert vchub.report(run_directory).table.equals(expected_table)
    leaderboard = score_systems(directory, "a")
    assert leaderboard.table.equals(expected_table)
    assert get_rated_systems(leaderboard) == RATED_SYSTEMS
    assert len(path.read_text().splitlines()) == 5


@pytest.mark.parametrize(("intact_line_count", "expected_names"), [(0, {"b"}), (2, {"a", "b"})])
def test_truncated_results_without_backup_are_rebuilt(
    directory, run_directory, intact_line_count, expected_names
):
    (run_directory / "cache.sqlite").unlink()
    listening_text = (run_directory / LISTENING_SCORES_FILENAME).read_text()
    path = run_directory / "results.jsonl"
    lines = path.read_text().splitlines(keepends=True)
    damaged_text = "".join(lines[:intact_line_count]) + lines[intact_line_count][:9]
    path.write_text(damaged_text)
    with pytest.raises(VchubError, match="repeat the `vchub score`"):
        vchub.report(run_directory)
    assert set(score_systems(directory, "b").results.ranked_system_names) == expected_names
    archived_paths = sorted((run_directory / "previous").iterdir())
    assert [path.read_text() for path in archived_paths] == [damaged_text, listening_text]


@pytest.mark.parametrize("damaged_value", ["substr(value, 1, 9)", "CAST(x'7bff' AS TEXT)"])
def test_damaged_cache_values_are_recomputed(directory, run_directory, damaged_value):
    expected_scores = (run_directory / "scores.csv").read_bytes()
    execute_sql(run_directory / "cache.sqlite", f"UPDATE work SET value = {damaged_value}")
    score_systems(directory)
    assert (run_directory / "scores.csv").read_bytes() == expected_scores


def test_unrelated_results_and_cache_files_are_not_overwritten(directory, run_directory):
    shutil.rmtree(run_directory)
    run_directory.mkdir()
    results_path = run_directory / "results.jsonl"
    results_path.write_text('{"accuracy": 0.9}\n')
    with pytest.raises(VchubError, match=r"results\.jsonl is not from vchub"):
        score_systems(directory)
    assert results_path.read_text() == '{"accuracy": 0.9}\n'

    results_path.unlink()
    database_path = run_directory / "cache.sqlite"
    execute_sql(database_path, "CREATE TABLE mine (x)")
    expected_contents = database_path.read_bytes()
    with pytest.raises(VchubError, match="another program's database"):
        score_systems(directory)
    assert database_path.read_bytes() == expected_contents


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX file modes")
def test_read_only_run_directory_can_be_reported_but_not_written(template_directory):
    run, bench = vchub.run, vchub.bench  # Imported while the source files are readable.
    expected_table = vchub.report(template_directory / "run").table
    with tempfile.TemporaryDirectory() as temporary_directory:  # Only its owner enters `tmp_path`.
        directory = shutil.copytree(template_directory, Path(temporary_directory, "copy"))
        for path in Path(temporary_directory), directory, *directory.rglob("*"):
            path.chmod(0o555)
        table_path, run_directory = directory / "cases.csv", directory / "run"
        with drop_root_privileges():
            assert vchub.report(run_directory).table.equals(expected_table)
            for command in (
                lambda: score_systems(directory),
                lambda: bench(table_path, run_directory, systems="source"),
                lambda: run(table_path, run_directory, system="source"),
                lambda: vchub.report(run_directory, run_directory),
            ):
                with pytest.raises(VchubError, match=r"Cannot write .*permission denied"):
                    command()


def test_damaged_manifest_is_noted_and_repaired(directory):
    table_path, manifest_path = directory / "cases.csv", directory / "c" / MANIFEST_FILENAME
    vchub.run(table_path, directory / "c", system="source")
    _, first_line, second_line = manifest_path.read_text().splitlines()
    misspelled_line = first_line.replace('"length"', '"lenght"')
    manifest_path.write_text(
        "\n".join(["{}", "[]", "7", "null", misspelled_line, second_line, "\0\0"])
    )
    leaderboard = score_systems(directory, "c")
    assert leaderboard.scores(["c"])["rtf"].isna().tolist() == [True, False]
    assert f"c has damaged lines in {MANIFEST_FILENAME}" in str(leaderboard)

    vchub.run(table_path, directory / "c", system="source", resume=True)
    leaderboard = score_systems(directory, "c")
    assert leaderboard.scores(["c"])["rtf"].notna().all()
    assert "damaged" not in str(leaderboard)


def test_output_digests_are_stored_but_not_exported(run_directory):
    output_digests = Results.load(run_directory).systems["a"].output_digests
    assert len(set(output_digests.values())) == 2
    assert output_digests["case0"] not in (run_directory / "scores.csv").read_text()


@pytest.mark.parametrize("header_size_ratio", [1.5, 0.5])
def test_wav_with_wrong_header_size_is_scored_whole_with_note(
    directory, run_directory, header_size_ratio
):
    path = directory / "a" / "case0.wav"
    expected_similarity = vchub.report(run_directory).scores(["a"])["secs"][0]
    contents = bytearray(path.read_bytes())
    for offset in 4, contents.index(b"data") + 4:
        [size] = struct.unpack_from("<I", contents, offset)
        struct.pack_into("<I", contents, offset, int(size * header_size_ratio) // 12 * 12)
    path.write_bytes(contents)
    for _ in range(2):  # The second iteration reads from the cache.
        score_systems(directory, "a")
        rows = [row for row in read_rows(run_directory / "scores.csv") if row["system"] == "a"]
        expected_note = "the output file is damaged, and is scored as it was decoded"
        assert [row["notes"] for row in rows] == [expected_note, ""]
        assert float(rows[0]["secs"]) == pytest.approx(expected_similarity, abs=1e-4)
        for suffix in "md", "tex", "html", "json":
            report_text = (run_directory / f"leaderboard.{suffix}").read_text("utf-8")
            assert "In 1 of 2 cases of a, the output file is damaged" in report_text
