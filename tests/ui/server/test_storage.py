"""Expiry of uploads and results."""

import os
import time

from vchub.ui.server.storage import ROOT_DIRECTORY_PREFIX, delete_expired_files


def test_expired_files_and_roots_of_dead_servers_are_deleted(tmp_path):
    root, dead_root, live_root = (tmp_path / f"{ROOT_DIRECTORY_PREFIX}{name}" for name in "abc")
    expired_path = root / "expired" / "file"
    unrelated_path = tmp_path / "file"
    expected = {
        expired_path: False,
        root / "recent" / "file": True,
        dead_root / "file": False,
        live_root / "file": True,
        unrelated_path: True,
    }
    for path in expected:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    for path in (expired_path, dead_root, unrelated_path):
        os.utime(path, (0, 0))
    delete_expired_files(root, time.time() - 60)
    assert {path: path.exists() for path in expected} == expected
