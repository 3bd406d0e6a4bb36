"""The arena: failing systems, restarts, and votes on different versions of one system."""

import shutil
from dataclasses import replace

import pandas as pd
import pytest

from tests.helpers.leaderboards import build_results
from tests.helpers.listening import (
    FIXTURES_DIRECTORY,
    SAMPLES_DIRECTORY,
    FakeClock,
    run_session,
    simulate_space,
)
from tests.helpers.plugins import make_copy_plugin, write_plugin_file, write_script
from vchub import add_plugins, read_audio
from vchub.card import Card
from vchub.evaluation.cases import read_cases
from vchub.listening.arena import Arena, get_arena_directory
from vchub.listening.schema import ARENA_ID, ListeningTest
from vchub.listening.votes import MAX_EARLIER_VERSIONS, separate_versions
from vchub.registry import find_card
from vchub.ui.server.listening_service import ListeningService
from vchub.utils.progress import ignore_progress

STORED_ARENA_DIRECTORY = FIXTURES_DIRECTORY / "arena-1"
TRANSFORM_SCRIPT = """
import numpy, soundfile
waveform, sample_rate = soundfile.read(sys.argv[1])
soundfile.write(sys.argv[2], {expression}, sample_rate)
"""
FAILING_SCRIPTS = {
    "crashing": "sys.exit(3)",
    "silent": TRANSFORM_SCRIPT.format(expression="0 * waveform"),
    "overlong": TRANSFORM_SCRIPT.format(expression="numpy.tile(waveform, 6)"),
}


def open_arena(cards, records_directory=None):
    cases = read_cases(SAMPLES_DIRECTORY / "cases.csv", needs_reference=True)[:1]
    arena = Arena(cards, cases, records_directory, "cpu", ignore_progress)
    arena.clock = FakeClock()
    return arena


def register_plugins(directory, scripts):
    """Return the cards of `source`, a plugin `copy`, and one plugin for each script."""
    plugins = {
        name: {"command": write_script(directory, name, code, "{source}", "{output}")}
        for name, code in scripts.items()
    }
    names = add_plugins(write_plugin_file(directory, copy=make_copy_plugin(), **plugins))
    return [find_card(name) for name in ["source", *names]]


def create_cards(*names):
    return [Card(name, "", find_card("source").loader) for name in names]


def vote_on_all_pairs(cards, records_directory=None):
    arena = open_arena(cards, records_directory)
    run_session(arena, "ann", lambda trial: 1)
    arena.store.close()


def vote_with_gain(monkeypatch, cards, gain=1.0):
    """Vote in an arena whose systems output their source, which `copy` multiplies by `gain`."""

    def convert(source, output, system, **_):
        audio = read_audio(source)
        replace(audio, samples=audio.samples * (gain if system == "copy" else 1)).save(output)

    monkeypatch.setattr("vchub.listening.arena.convert", convert)
    monkeypatch.setattr("vchub.listening.arena.list_cards", lambda: cards)
    vote_on_all_pairs(cards)


def get_leaderboard_vote_counts(systems, service=None):
    results = build_results("ab", {system: {"mos": [3, 4]} for system in systems})
    (service or ListeningService()).add_arena_results(results)
    return {
        system: system_results.listening_scores[ARENA_ID].votes
        for system, system_results in results.systems.items()
        if system_results.listening_scores
    }


def test_failing_plugins_are_excluded(tmp_path):
    arena = open_arena(register_plugins(tmp_path, FAILING_SCRIPTS))
    assert arena.test.systems == ["source", "copy"]
    expected_labels = [f"{name} is excluded" for name in FAILING_SCRIPTS]
    assert [failure.label for failure in arena.failures] == expected_labels


def test_remote_plugin_is_excluded(monkeypatch, tmp_path):
    remote_plugin = make_copy_plugin() | {"remote": True}
    add_plugins(write_plugin_file(tmp_path, local=make_copy_plugin(), remote=remote_plugin))
    vote_with_gain(monkeypatch, [find_card(name) for name in ("source", "local", "remote")])
    assert ListeningTest.load(get_arena_directory()).systems == ["source", "local"]


@pytest.mark.parametrize("is_space", [False, True])
def test_votes_reach_the_leaderboard_after_a_restart(tmp_path, monkeypatch, is_space):
    records_directory = None
    if is_space:
        simulate_space(monkeypatch)
        records_directory = tmp_path
    assert not ListeningService(records_directory=records_directory).build_arena_report()
    vote_on_all_pairs(register_plugins(tmp_path, {}), records_directory)
    if is_space:
        shutil.rmtree(get_arena_directory())
    service = ListeningService(records_directory=records_directory)
    assert get_leaderboard_vote_counts(["source", "copy"], service) == {"source": 1, "copy": 1}
    assert not service.arena


def test_changed_outputs_start_a_new_version(monkeypatch):
    systems = ["source", "other", "copy"]
    for _ in range(2):
        vote_with_gain(monkeypatch, create_cards(*systems))
    assert get_leaderboard_vote_counts(systems) == {"source": 4, "other": 4, "copy": 4}
    vote_with_gain(monkeypatch, create_cards(*systems), gain=0.5)
    assert get_leaderboard_vote_counts(systems) == {"source": 4, "other": 4, "copy": 2}
    table = ListeningService().build_arena_report().systems
    earlier_counts = table[table["period"] == "earlier"].set_index("system")["votes"]
    assert earlier_counts.filter(like="copy@").tolist() == [4]


def test_changed_weights_start_a_new_version_before_the_arena_reopens(monkeypatch, tmp_path):
    weights_path = tmp_path / "model.safetensors"
    weights_path.write_bytes(b"first")
    source_card, copy_card = create_cards("source", "copy")
    cards = [source_card, replace(copy_card, weights=str(tmp_path))]
    for gain in (1, 0.999):  # Rounding on another CPU must not start a version.
        vote_with_gain(monkeypatch, cards, gain)
    assert get_leaderboard_vote_counts(["source", "copy"]) == {"source": 2, "copy": 2}
    weights_path.write_bytes(b"second")
    assert get_leaderboard_vote_counts(["source", "copy"]) == {}


def test_unversioned_votes_from_0_4_1_are_preserved(monkeypatch):
    shutil.copytree(STORED_ARENA_DIRECTORY, get_arena_directory())
    assert get_leaderboard_vote_counts(["source", "copy"]) == {"source": 3, "copy": 3}
    vote_with_gain(monkeypatch, create_cards("source", "copy"))
    table = ListeningService().build_arena_report().systems.set_index("system")
    assert table["votes"].to_dict() == {
        "source": 1,
        "copy": 1,
        "source@unversioned": 3,
        "copy@unversioned": 3,
    }
    assert table.loc["copy@unversioned", "mean"] == 1


def test_votes_on_versions_beyond_the_limit_are_excluded():
    test = ListeningTest.load(STORED_ARENA_DIRECTORY)
    test.system_versions = {"a": "0", "b": "new"}
    rows = [("a@0", f"b@{index}", index, "", 1) for index in range(MAX_EARLIER_VERSIONS + 2)]
    table = pd.DataFrame(rows, columns=["system", "opponent", "time", "reason", "valid"])
    assert separate_versions(table, test).query("valid == 0")["time"].tolist() == [0, 1, 2]
