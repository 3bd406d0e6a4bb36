"""Durable records: recovery after a wiped disk, shared directories, damage, and Spaces."""

import json
import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

import vchub
from tests.helpers.listening import (
    REPOSITORY_ROOT,
    open_manager,
    play_clips,
    request_page,
    run_session,
    simulate_space,
)
from vchub import VchubError
from vchub.listening.filesystem import is_on_bucket
from vchub.listening.records import RecordStore
from vchub.listening.schema import Vote


@pytest.fixture
def wiped_directory(preference_template, tmp_path):
    """A second copy of the preference test, without a database."""
    return shutil.copytree(preference_template, tmp_path / "wiped")


def set_mounts(monkeypatch, filesystems):
    mounts = [
        SimpleNamespace(mountpoint=path, fstype=filesystem)
        for path, filesystem in filesystems.items()
    ]
    monkeypatch.setattr("psutil.disk_partitions", lambda all: mounts)


def test_database_is_rebuilt_from_records(preference_directory, wiped_directory, tmp_path):
    records_directory = tmp_path / "records"
    records_directory.mkdir()
    run_session(open_manager(preference_directory), "before-records")
    manager = open_manager(preference_directory, records_directory)
    page = run_session(manager, "ann", max_votes=9)
    receipts = play_clips(manager, page)

    restored_manager = open_manager(wiped_directory, records_directory)
    restored_manager.clock = manager.clock
    assert restored_manager.store.list_votes() == manager.store.list_votes()
    assert request_page(restored_manager, "ann", has_consented=False) == page
    assert restored_manager.submit_vote(page["token"], 9, 1, receipts)["position"] == 10


def test_new_records_have_the_keys_of_format_1(mos_directory, format_1_directory, tmp_path):
    manager = open_manager(mos_directory, tmp_path)
    run_session(manager, "ann", max_votes=1)
    for collection in ("sittings", "votes"):
        expected_path = next(format_1_directory.glob(f"records/*/{collection}/*.json"))
        (actual_path,) = manager.store.records.directory.glob(f"{collection}/*.json")
        expected_keys = json.loads(expected_path.read_bytes()).keys()
        assert json.loads(actual_path.read_bytes()).keys() == expected_keys


def test_vote_is_not_acknowledged_if_its_record_fails(preference_directory, tmp_path):
    manager = open_manager(preference_directory, tmp_path)
    page = request_page(manager, "ann")
    (tmp_path / manager.test.id / "votes").touch()
    with pytest.raises(VchubError, match="Cannot write"):
        manager.submit_vote(page["token"], 0, 1, play_clips(manager, page))
    assert not manager.store.list_votes()


def test_two_servers_can_share_records(preference_directory, wiped_directory, tmp_path):
    old_manager = open_manager(preference_directory, tmp_path)
    new_manager = open_manager(wiped_directory, tmp_path)
    new_manager.clock = old_manager.clock
    page = run_session(old_manager, "ann", max_votes=7)
    receipts = play_clips(old_manager, page)
    expected_page = old_manager.submit_vote(page["token"], 7, 1, receipts)
    request_page(new_manager, "bob")
    assert [session.slot for session in new_manager.store.list_sessions()] == [0, 1]
    assert new_manager.submit_vote(page["token"], 7, 3, receipts) == expected_page
    assert new_manager.store.list_votes() == old_manager.store.list_votes()

    # If both servers accept a vote on one trial, the first record wins.
    first_vote = old_manager.store.list_votes()[-1]._replace(trial_index=8)
    old_manager.store.add_entry(first_vote)
    new_manager.store.add_entry(first_vote._replace(answer=3))
    assert new_manager.store.list_votes()[-1] == first_vote
    assert new_manager.store.records.read_vote(first_vote.token, 8) == first_vote


def test_empty_record_is_skipped_and_truncated_record_is_rejected(
    preference_directory, wiped_directory, tmp_path, caplog
):
    manager = open_manager(preference_directory, tmp_path)
    token = run_session(manager, "ann", max_votes=9)["token"]
    test_records_directory = tmp_path / manager.test.id
    record_path = test_records_directory / "votes" / f"{token}-7.json"
    record_path.write_bytes(b"")

    restored_manager = open_manager(wiped_directory, tmp_path)
    assert f"{record_path} is empty" in caplog.text
    assert len(vchub.listen.report(wiped_directory, records=tmp_path).votes.table) == 8
    assert request_page(restored_manager, "ann")["position"] == 7
    assert run_session(restored_manager, "ann")["stage"] == "finished"
    entries = RecordStore(test_records_directory).read_entries()
    recorded_votes = [entry for entry in entries if isinstance(entry, Vote)]
    assert sorted(recorded_votes) == restored_manager.store.list_votes()

    record_path.write_text('{"format": 1, "tok')
    with pytest.raises(VchubError, match=r"damaged\. Restore it from a backup, or move it"):
        open_manager(preference_directory, tmp_path)


@pytest.mark.parametrize("changes", [{"answer": "good"}, {"token": []}, {"time": None}])
def test_record_with_a_wrong_type_is_named_in_the_error(format_1_directory, changes):
    (path,) = format_1_directory.glob("records/*/votes/token0-0.json")
    path.write_text(json.dumps(json.loads(path.read_bytes()) | changes))
    with pytest.raises(VchubError, match=r"token0-0\.json: it is damaged"):
        vchub.listen.report(format_1_directory, records=format_1_directory / "records")


def test_votes_without_a_session_give_a_warning(format_1_directory):
    (format_1_directory / "votes.sqlite").unlink()
    next(format_1_directory.glob("records/*/sittings/token0.json")).unlink()
    report = vchub.listen.report(format_1_directory, records=format_1_directory / "records")
    assert "record is missing are not counted (3)" in str(report)


def test_started_test_keeps_its_votes_when_moved_to_a_space(
    preference_directory, wiped_directory, tmp_path, monkeypatch
):
    manager = open_manager(preference_directory)
    run_session(manager, "ann")  # The database stays open, so the votes are in its WAL.
    moved_directory = shutil.copytree(preference_directory, tmp_path / "moved")
    simulate_space(monkeypatch)
    for directory in (moved_directory, wiped_directory):  # The second has only the records.
        space_manager = open_manager(directory, tmp_path)
        assert space_manager.store.list_votes() == manager.store.list_votes()
        assert request_page(space_manager, "ann")["stage"] == "finished"
        space_manager.store.close()


@pytest.mark.parametrize("filesystem", ["ext4", "xfs", "overlay", "tmpfs", "fuse.fuse-overlayfs"])
def test_space_rejects_a_local_volume(mos_directory, tmp_path, monkeypatch, filesystem):
    monkeypatch.setenv("SPACE_ID", "someone/listening")
    set_mounts(monkeypatch, {tmp_path.parent: "fuse", tmp_path: filesystem})
    for records_directory in (None, tmp_path):
        with pytest.raises(VchubError, match="disk is wiped"):
            open_manager(mos_directory, records_directory)


@pytest.mark.parametrize("filesystem", ["fuse", "fuse.hf-mount", "nfs"])
def test_space_stores_votes_on_a_bucket(mos_directory, tmp_path, monkeypatch, filesystem):
    records_directory = tmp_path / "bucket" / "records"
    records_directory.mkdir(parents=True)
    monkeypatch.setenv("SPACE_ID", "someone/listening")
    monkeypatch.setenv("VCHUB_RECORDS", str(records_directory))
    set_mounts(monkeypatch, {tmp_path: "ext4", records_directory.parent: filesystem})
    run_session(open_manager(mos_directory), "ann", max_votes=3)
    assert len(open_manager(mos_directory).store.list_votes()) == 3
    assert not list(mos_directory.glob("*.sqlite*"))


@pytest.mark.skipif(not os.path.ismount("/dev/shm"), reason="needs a local mount point")
def test_local_mount_point_is_not_a_bucket():
    assert not is_on_bucket(Path("/dev/shm"))
    assert "\nVOLUME" not in (REPOSITORY_ROOT / "Dockerfile").read_text()
