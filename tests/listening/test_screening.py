"""Screening of simulated listeners, and its independence from payment."""

import numpy as np
import pandas as pd
import pytest

import vchub
from tests.helpers.listening import (
    TRUE_MOS,
    create_attentive_listener,
    create_test,
    fail_headphone_check,
    open_manager,
    run_session,
)
from vchub.listening.schema import TrialRole

COMPLETION_URL = "https://example.org/done"
SCREENED_OUT_URL = "https://example.org/screened"


@pytest.mark.parametrize("kind", ["mos", "preference", "ab-similarity"])
def test_random_answers_are_excluded_and_the_true_ranking_is_recovered(tmp_path, kind):
    """Without a headphone check, only attention checks and gold trials can detect them."""
    test_directory = create_test(
        tmp_path, kind, sample_count=6, listeners=200, trials=6, headphone_check=False
    )
    manager = open_manager(test_directory)
    manager.store._connection.execute("PRAGMA synchronous = OFF")
    rng = np.random.default_rng(1)

    def answer_randomly(trial):
        return int(rng.integers(len(manager.test.answers))) + 1

    for index in range(200):
        if index % 5 == 0:
            run_session(manager, f"random{index}", answer_randomly)
        else:
            run_session(manager, f"attentive{index}", create_attentive_listener(manager, rng))

    report = vchub.listen.report(test_directory, tmp_path / "report")
    is_included = report.votes.payments.set_index("participant")["included"]
    assert is_included.filter(like="random").mean() <= 0.1
    assert is_included.filter(like="attentive").all()
    assert len(report.votes.exclusions) == (is_included == 0).sum()
    assert list(report.systems["system"]) == list(TRUE_MOS)
    assert list(report.systems["rank"]) == [1, 2, 3, 4]
    imported_systems = vchub.listen.report(tmp_path / "report" / "votes.csv").systems
    pd.testing.assert_frame_equal(
        imported_systems.drop(columns="question"), report.systems, check_dtype=False
    )


@pytest.mark.parametrize("kind", ["mos", "similarity"])
def test_constant_ratings_are_excluded_and_the_method_states_the_rules(tmp_path, kind):
    def create_constant_listener(rating):
        def choose_answer(trial):
            return trial.expected_answer if trial.role == TrialRole.ATTENTION_CHECK else rating

        return choose_answer

    test_directory = create_test(tmp_path, kind, listeners=3, trials=8, headphone_check=False)
    manager = open_manager(test_directory)
    for rating in range(1, 6):
        run_session(manager, f"constant{rating}", create_constant_listener(rating))
    run_session(manager, "low-variance", lambda trial: trial.expected_answer or 3)
    run_session(manager, "attentive")

    report = vchub.listen.report(test_directory)
    reasons = report.votes.payments.set_index("participant")["reason"]
    assert reasons.filter(like="constant").str.contains("known quality").all()
    assert reasons["low-variance"] == "gave nearly the same rating throughout"
    assert reasons["attentive"] == ""
    for phrase in ("1 of 3 slots", "not fully balanced", "missing a trap", "ratings below 0.1"):
        assert phrase in report.method
    assert "headphone" not in report.method
    assert "Warning: only 1 of 3 slots" in str(report)
    assert "Warning: only 1 of 3 slots" in report.render_html()

    for participant_id in "ab":
        run_session(manager, participant_id)
    final_text = str(vchub.listen.report(test_directory))
    assert "3 of 3 slots" in final_text
    assert "were balanced" in final_text
    assert "Warning" not in final_text


def test_exclusion_affects_neither_payment_nor_the_completion_url(tmp_path):
    def answer_with_low_variance(trial):
        return trial.expected_answer or 4

    def fail_gold_trials(trial):
        return 5 if trial.role == TrialRole.GOLD else answer_with_low_variance(trial)

    def fail_attention_checks(trial):
        if trial.role == TrialRole.ATTENTION_CHECK:
            return trial.expected_answer % 5 + 1
        return answer_with_low_variance(trial)

    test_directory = create_test(
        tmp_path,
        sample_count=2,
        listeners=6,
        redirect=COMPLETION_URL,
        screened_out_redirect=SCREENED_OUT_URL,
    )
    manager = open_manager(test_directory)
    listeners = {
        "attentive": create_attentive_listener(manager),
        "low-variance": answer_with_low_variance,
        "failed-gold": fail_gold_trials,
        "inattentive": fail_attention_checks,
        "loudspeakers": fail_headphone_check,
    }
    redirects = [
        run_session(manager, participant_id, choose_answer)["redirect"]
        for participant_id, choose_answer in listeners.items()
    ]
    assert redirects == [COMPLETION_URL] * 4 + [SCREENED_OUT_URL]
    run_session(manager, "unfinished", max_votes=2)

    vchub.listen.export(test_directory, tmp_path / "export")
    payments = pd.read_csv(tmp_path / "export" / "payments.csv")
    assert payments[["participant", "payment", "passed", "included"]].to_numpy().tolist() == [
        ["attentive", "full", 1, 1],
        ["low-variance", "full", 1, 0],
        ["failed-gold", "full", 1, 0],
        ["inattentive", "full", 0, 0],
        ["loudspeakers", "screened-out", 0, 0],
        ["unfinished", "unfinished", 0, 0],
    ]
