"""The session protocol: consent, playback receipts, idempotent votes and slot reuse."""

import csv
from concurrent.futures import ThreadPoolExecutor

import pytest

import vchub
from tests.helpers.listening import (
    fail_headphone_check,
    open_manager,
    play_clips,
    request_page,
    run_session,
)
from vchub import VchubError
from vchub.listening.schema import TrialRole
from vchub.listening.sessions import RequestRejectedError


def test_nothing_is_stored_before_consent_or_without_a_valid_id(preference_directory):
    manager = open_manager(preference_directory)
    assert request_page(manager, "ann", has_consented=False)["stage"] == "welcome"
    for participant_id, is_id_from_url in [
        ("{{%PROLIFIC_PID%}}", True),
        ("", True),
        ("anonymous-1", False),
    ]:
        with pytest.raises(RequestRejectedError, match="no valid participant id"):
            manager.open_session(participant_id, is_id_from_url, has_consented=True)
    assert not manager.store.list_sessions()


def test_vote_requires_valid_receipts_and_enough_playback_time(preference_directory):
    manager = open_manager(preference_directory)
    stale_receipts = play_clips(manager, run_session(manager, "ann", max_votes=6))
    page = run_session(manager, "ann", max_votes=1)
    token, trial_index = page["token"], page["position"]
    receipts = [manager.read_clip(token, trial_index, clip_index)[1] for clip_index in range(2)]
    with pytest.raises(RequestRejectedError, match="Play every clip"):
        manager.submit_vote(token, trial_index, 1, receipts)

    manager.clock.current_time += 10
    for invalid_receipts in ([], receipts[:1], receipts[:1] * 2, stale_receipts, ["é", "0_0"]):
        with pytest.raises(RequestRejectedError, match="Play every clip"):
            manager.submit_vote(token, trial_index, 1, invalid_receipts)
    with pytest.raises(RequestRejectedError, match="no such answer"):
        manager.submit_vote(token, trial_index, 4, receipts)
    with pytest.raises(RequestRejectedError, match="no longer open"):
        manager.read_clip(token, trial_index + 1, 0)
    assert len(manager.store.list_votes()) == 7
    assert manager.submit_vote(token, trial_index, 1, receipts)["position"] == 8


def test_concurrent_votes_on_one_trial_store_one_vote(preference_directory, tmp_path):
    manager = open_manager(preference_directory, tmp_path)
    page = request_page(manager, "ann")
    receipts = play_clips(manager, page)
    with ThreadPoolExecutor(6) as executor:
        next_pages = executor.map(
            lambda answer: manager.submit_vote(page["token"], 0, answer, receipts), [1, 2, 3] * 2
        )
    assert {next_page["position"] for next_page in next_pages} == {1}
    assert len(manager.store.list_votes()) == 1
    _session, *recorded_votes = manager.store.records.read_entries()
    assert recorded_votes == manager.store.list_votes()


def test_slots_of_idle_and_excluded_sessions_are_reused(preference_directory, tmp_path):
    def answer_carelessly(trial):
        return trial.expected_answer if trial.role == TrialRole.HEADPHONE_CHECK else 2

    manager = open_manager(preference_directory)
    expected_page = {"stage": "finished", "redirect": "https://example.org/done"}
    assert run_session(manager, "ann") == expected_page
    assert request_page(manager, "ANN")["stage"] == "finished"
    run_session(manager, "idle", max_votes=8)
    with pytest.raises(RequestRejectedError, match="all the listeners"):
        request_page(manager, "late")
    manager.clock.current_time += 31 * 60
    assert request_page(manager, "idle", has_consented=False)["position"] == 8
    assert run_session(manager, "speakers", fail_headphone_check)["stage"] == "no-headphones"
    assert request_page(manager, "idle", has_consented=False)["stage"] == "replaced"
    run_session(manager, "careless", answer_carelessly)
    run_session(manager, "late")
    assert [session.slot for session in manager.store.list_sessions()] == [0, 1, 1, 1, 1]

    vchub.listen.report(preference_directory, tmp_path / "public")
    assert not any("careless" in path.read_text("utf-8") for path in tmp_path.glob("public/*"))
    export_directory = tmp_path / "export"
    vchub.listen.export(preference_directory, export_directory)
    payments = csv.DictReader((export_directory / "payments.csv").read_text().splitlines())
    actual = [(row["participant"], row["status"], row["passed"], row["reason"]) for row in payments]
    assert actual == [
        ("ann", "finished", "1", ""),
        ("idle", "replaced", "0", "did not finish"),
        ("speakers", "failed the headphone check", "0", "failed the headphone check"),
        ("careless", "finished", "0", "missed a trap and misjudged a clip of known quality"),
        ("late", "finished", "1", ""),
    ]
    votes_path = export_directory / "votes.csv"
    _header, *vote_lines = votes_path.read_text().splitlines()
    assert len(vote_lines) == len(manager.store.list_votes())
    votes_path.write_text("listener,system,sample,score")
    with pytest.raises(VchubError, match=r"votes\.csv is not from vchub"):
        vchub.listen.export(preference_directory, export_directory)
