"""Report files, and the listeners' column of a run's leaderboard."""

import json

import numpy as np
import pandas as pd
import pytest

import vchub
from tests.helpers.cli import run_cli
from tests.helpers.leaderboards import build_results
from tests.helpers.listening import (
    TRUE_MOS,
    VOTE_COLUMNS,
    create_attentive_listener,
    open_manager,
    run_session,
    write_outputs,
    write_votes,
)
from vchub import VchubError
from vchub.card import COMPACT_DISCLAIMER
from vchub.evaluation.results import OUTPUT_COLUMN, Results


def test_results_are_added_to_the_leaderboard_of_the_run(tmp_path):
    run_directory = tmp_path / "run"
    test_directory = tmp_path / "test"
    report_directory = tmp_path / "report"
    case_ids = [f"clip{index}" for index in range(4)]
    scores = {
        system: {
            "mos": [TRUE_MOS[system]] * 4,
            "secs": [1 / TRUE_MOS[system]] * 4,
            OUTPUT_COLUMN: [str(directory / f"{case_id}.wav") for case_id in case_ids],
        }
        for system, directory in write_outputs(tmp_path).items()
    }
    results = build_results("abcd", scores, case_ids)
    results.systems["plover"].is_compact = True
    results.save(run_directory)
    vchub.listen.create(run_directory, test_directory, listeners=6, headphone_check=False)
    assert "0 were kept" in str(vchub.listen.report(test_directory, report_directory))
    vchub.report(run_directory, run_directory)
    assert "Listeners (no votes yet)" in (run_directory / "leaderboard.html").read_text("utf-8")

    manager = open_manager(test_directory)
    rng = np.random.default_rng(0)
    for participant_id in "abcdef":
        run_session(manager, participant_id, create_attentive_listener(manager, rng))
    systems = vchub.listen.report(test_directory, report_directory).systems.set_index("system")
    leaderboard = pd.read_csv(run_directory / "leaderboard.csv", index_col="system")
    assert leaderboard["listeners_mos"].to_dict() == pytest.approx(systems["mean"].to_dict())
    leaderboard_json = json.loads((run_directory / "leaderboard.json").read_bytes())
    agreements = leaderboard_json["listeners"]["listeners_mos"]["judges"]
    assert {entry["metric"]: entry["by_system"] for entry in agreements} == {"mos": 1, "secs": -1}
    assert "How each judge agrees" in (run_directory / "leaderboard.tex").read_text("utf-8")
    for name in ("systems.csv", "systems.tex", "pairs.csv", "pairs.tex", "votes.csv", "method.txt"):
        assert COMPACT_DISCLAIMER in (report_directory / name).read_text("utf-8")

    (tmp_path / "wren" / "clip0.wav").write_bytes(b"another model's output")
    assert "It omits wren" in str(vchub.listen.report(test_directory))
    assert not Results.load(run_directory).systems["wren"].listening_scores
    with pytest.raises(VchubError, match="Cannot read"):
        vchub.listen.report(test_directory, run=tmp_path / "missing")


def test_report_escapes_names_and_overwrites_only_its_own_files(tmp_path):
    votes_path = write_votes(
        tmp_path,
        [
            [*VOTE_COLUMNS, "Question"],
            ["p", "=<b>_1", "x", 5, "quality"],
            ["q", "=<b>_1", "y", 4, "quality"],
            ["p", "=<b>_1", "x", 1, "similarity"],
        ],
    )
    expected_votes = votes_path.read_bytes()
    assert run_cli("listen", "report", "votes.csv", "-o", ".", cwd=tmp_path).returncode == 0
    systems = pd.read_csv(tmp_path / "systems.csv")
    assert systems[["question", "system", "mean"]].to_numpy().tolist() == [
        ["quality", "'=<b>_1", 4.5],
        ["similarity", "'=<b>_1", 1],
    ]
    assert list(systems["low"].isna()) == [False, True]
    assert votes_path.read_bytes() == expected_votes
    assert "=&lt;b&gt;_1" in (tmp_path / "listening.html").read_text("utf-8")
    assert r"=\textless{}b\textgreater{}\_1" in (tmp_path / "systems.tex").read_text("utf-8")
    (tmp_path / "listening.html").unlink()
    with pytest.raises(VchubError, match="is not from vchub"):
        vchub.listen.report(votes_path, tmp_path)
