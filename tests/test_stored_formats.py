"""Files that release 0.4.1 wrote still open, with nothing lost.

`fixtures/write_release_fixtures.py` wrote them. Expected values are that release's own output.
"""

import csv
import json
import pkgutil
import shutil
import sqlite3
from contextlib import closing
from unittest.mock import patch

import pytest
import torch
from safetensors.torch import load_file

import vchub
from tests.helpers.audio import REFERENCE_PATH, REPOSITORY_ROOT, SAMPLES_DIRECTORY, SOURCE_PATH
from vchub.api.voices import resolve_voice_clips
from vchub.audio import Audio, Recording
from vchub.evaluation.cases import read_cases
from vchub.evaluation.generation.manifest import RunManifest, build_system_entry
from vchub.evaluation.generation.runner import list_pending_cases
from vchub.evaluation.results import Results
from vchub.listening.schema import ListeningTest
from vchub.listening.sessions import SessionManager
from vchub.models import resynthesis
from vchub.models.weights import load_network
from vchub.nn.checkpoints import migrate_format_1_keys
from vchub.registry import find_card, list_cards
from vchub.registry.builtin import SHARED_MODEL_CARDS
from vchub.systems.myna.converter import read_onset_scale
from vchub.systems.myna.model import MynaConfig, MynaModel

FIXTURE_DIRECTORY = REPOSITORY_ROOT / "tests" / "fixtures" / "release-0.4.1"
SAVED_VOICE_PATH = FIXTURE_DIRECTORY / "home" / "voices" / "Test voice.flac"
LISTENING_TEST_ID = "ec08b4730f6f"
SPEAKERS = ["american-man", "american-woman", "british-woman"]


def read_json_lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def copy_fixture(name, tmp_path):
    return shutil.copytree(FIXTURE_DIRECTORY / name, tmp_path / name)


def assert_contains(actual, expected):
    """Compare JSON values, allowing the objects in `actual` to have additional keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(actual[key], value)
    elif isinstance(expected, list):
        for actual_item, expected_item in zip(actual, expected, strict=True):
            assert_contains(actual_item, expected_item)
    else:
        assert actual == expected


@pytest.mark.parametrize(
    "expected",
    read_json_lines(FIXTURE_DIRECTORY / "parameters.jsonl"),
    ids=lambda entry: entry["system"],
)
def test_migrated_keys_and_parameter_order_match_the_objective(expected):
    """`optimizers` holds each optimizer's parameter groups, as indices into `keys`."""
    [card] = [
        card for card in (*list_cards(), *SHARED_MODEL_CARDS) if card.name == expected["system"]
    ]
    objective_type = pkgutil.resolve_name(card.objective)
    objective = objective_type(objective_type.config_type(**expected["settings"]))
    stored_tensors = dict.fromkeys(expected["keys"], torch.empty(0))
    migrated_keys = list(migrate_format_1_keys(objective, stored_tensors))
    assert list(objective.state_dict()) == migrated_keys
    names = {id(parameter): name for name, parameter in objective.named_parameters()}
    actual_order = [
        [
            [names[id(parameter)] for parameter in group["params"]]
            for group in optimizer.param_groups
        ]
        for optimizer in objective.create_optimizers()
    ]
    assert actual_order == [
        [[migrated_keys[index] for index in group] for group in groups]
        for groups in expected["optimizers"]
    ]


def test_weights_load_with_their_training_record():
    directory = FIXTURE_DIRECTORY / "myna"
    network = load_network(str(directory), "myna", MynaModel, MynaConfig, torch.device("cpu"))
    expected = migrate_format_1_keys(network, load_file(directory / "model.safetensors"))
    torch.testing.assert_close(network.state_dict(), expected, rtol=0, atol=0, check_dtype=False)
    assert read_onset_scale(str(directory)) == 0  # Its recipe has onset_dropout=0.7.
    speakers = build_system_entry(find_card("myna"), str(directory))["training_speakers"]
    assert set(SPEAKERS) <= set(speakers)  # The others trained the shared models.


def test_weights_convert_as_in_the_release():
    """The release had another vocoder, so the vocoder's input is compared."""
    source = Audio(Recording(SOURCE_PATH).read_mono(16_000).samples[4000:36_000], 16_000)
    with patch.object(resynthesis, "vocode", wraps=resynthesis.vocode) as vocode:
        vchub.convert(source, voice=REFERENCE_PATH, weights=FIXTURE_DIRECTORY / "myna", fit_steps=0)
    log_mel = vocode.call_args.args[0]
    band_means = log_mel.unflatten(-1, (8, -1)).mean((0, 2))
    expected = [-4.581, -4.778, -5.259, -6.052, -6.247, -6.208, -6.428, -7.309]
    assert band_means.tolist() == pytest.approx(expected, abs=0.05)


def test_interrupted_training_resumes_as_in_the_release(tmp_path):
    """The fixture is the checkpoint at step 2 of 4. Myna's would be several times larger."""
    run_directory = copy_fixture("interrupted", tmp_path)
    data_directory = tmp_path / "data"
    for speaker in SPEAKERS:
        (data_directory / speaker).mkdir(parents=True)
        shutil.copyfile(
            SAMPLES_DIRECTORY / f"{speaker}-voice.flac", data_directory / speaker / "voice.flac"
        )
    settings = {"width": 64, "blocks": 1, "batch": 2, "steps": 4, "learning_rate": 0.3}
    vchub.train("restorer", data=data_directory, output=run_directory, device="cpu", **settings)
    with (run_directory / "log.csv").open() as file:
        stored_row, new_row = csv.DictReader(file)
    assert stored_row == {"step": "2", "mel": "0.5862", "validation": "0.9051"}
    assert {name: float(value) for name, value in new_row.items()} == pytest.approx(
        {"step": 4, "mel": 1.5136, "validation": 0.8943}, abs=0.005
    )
    # An optimizer that lost its state would have counted only two steps.
    adam_state = torch.load(run_directory / "state.pt")["optimisers"][1]["state"]
    assert {int(state["step"]) for state in adam_state.values()} == {4}


def test_run_manifest_opens():
    directory = FIXTURE_DIRECTORY / "run" / "knn-vc"
    system_entry, first_entry, second_entry = read_json_lines(directory / ".vchub-run.jsonl")
    manifest = RunManifest.read(directory)
    assert manifest.damaged_line_count == 0
    assert_contains(manifest.systems, {"c764d9681c964000": system_entry})
    assert_contains(manifest.outputs, {"first": first_entry, "second": second_entry})


def test_run_manifest_still_matches_its_files(tmp_path):
    run_directory = copy_fixture("run", tmp_path)
    manifest = RunManifest.read(run_directory / "pitch-shift")
    entry = manifest.get_entry("first", manifest.compute_output_digest("first"))
    assert (entry["length"], entry["memory"]) == (0.6, 682_287_104)
    assert Recording(run_directory / "pitch-shift" / "first.wav").is_vchub_output

    shutil.copyfile(SAVED_VOICE_PATH, run_directory / "voice.flac")
    cases_path = run_directory / "cases.csv"
    cases_path.write_text(
        "id,source,reference\nfirst,american-man.flac,voice.flac\nnew,american-man.flac,voice.flac\n"
    )
    cases = read_cases(cases_path, True, "zero-shot")
    pending_cases = list_pending_cases(cases, manifest, manifest.systems["551e96e671d5dc73"])
    assert [case.id for case in pending_cases] == ["new"]


def test_saved_voice_opens(tmp_path, monkeypatch):
    monkeypatch.setenv("VCHUB_HOME", str(copy_fixture("home", tmp_path)))
    assert vchub.saved_voices() == ["Test voice"]
    [path] = resolve_voice_clips("test voice")
    audio = vchub.read_audio(path)
    assert (audio.rate, len(audio.samples)) == (16_000, 23_552)
    assert (audio.samples.std(), abs(audio.samples).max()) == pytest.approx((0.0499088, 0.2428826))


def test_results_survive_loading_and_saving(tmp_path):
    run_directory = copy_fixture("run", tmp_path)
    original = Results.load(run_directory)
    original.save(run_directory)
    expected_lines = read_json_lines(FIXTURE_DIRECTORY / "run" / "results.jsonl")
    expected_lines[0]["format"] = 2
    for line in expected_lines:
        line.pop("heard", None)  # Saving moves the listening scores to a file of their own.
    assert_contains(read_json_lines(run_directory / "results.jsonl"), expected_lines)
    reloaded = Results.load(run_directory)
    assert reloaded.systems["knn-vc"].listening_scores
    for name, system in original.systems.items():
        assert reloaded.systems[name].listening_scores == system.listening_scores


def test_results_produce_the_expected_leaderboard(tmp_path):
    leaderboard = vchub.report(copy_fixture("run", tmp_path))
    assert leaderboard.table["secs"][["knn-vc", "pitch-shift"]].tolist() == pytest.approx(
        [0.59918, 0.481066]
    )
    system = leaderboard.results.systems["knn-vc"]
    assert system.is_compact
    assert system.listening_scores[LISTENING_TEST_ID].by_case == {"first": 4.5, "second": 4.5}


def test_listening_test_survives_loading_and_saving(tmp_path):
    ListeningTest.load(FIXTURE_DIRECTORY / "listening").save(tmp_path)
    assert_contains(
        read_json_lines(tmp_path / "test.json"),
        read_json_lines(FIXTURE_DIRECTORY / "listening" / "test.json"),
    )


@pytest.fixture(params=["database", "records"])
def listening_paths(request, tmp_path):
    """The test's directory, and its records' directory if the votes must come from there."""
    directory = copy_fixture("listening", tmp_path)
    if request.param == "database":
        return directory, None
    (directory / "votes.sqlite").unlink()
    return directory, directory / "records"


def test_votes_produce_the_expected_report(listening_paths):
    directory, records_directory = listening_paths
    systems = vchub.listen.report(directory, records=records_directory).systems
    assert systems[["system", "mean", "votes", "listeners"]].to_numpy().tolist() == [
        ["knn-vc", 4.5, 4, 2],
        ["pitch-shift", 1.5, 4, 2],
    ]


def test_every_vote_opens_and_participants_keep_their_sessions(listening_paths, tmp_path):
    directory, records_directory = listening_paths
    (directory / "audio").mkdir()
    for name in json.loads((directory / "test.json").read_bytes())["seconds"]:
        (directory / "audio" / name).touch()  # The fixture omits the audio, which is plain WAV.
    database_path = shutil.copy(FIXTURE_DIRECTORY / "listening" / "votes.sqlite", tmp_path)
    with closing(sqlite3.connect(database_path)) as database:
        expected_sessions = database.execute("SELECT * FROM sittings").fetchall()
        expected_votes = database.execute("SELECT * FROM votes").fetchall()
    assert (len(expected_sessions), len(expected_votes)) == (2, 18)

    manager = SessionManager.open(directory, records_directory)
    with closing(manager.store):
        # Both slots are taken, so a participant whose token changed would be refused.
        assert manager.open_session("simulated-0", True, True)["stage"] == "finished"
        assert sorted(manager.store.list_sessions()) == sorted(expected_sessions)
        assert sorted(manager.store.list_votes()) == sorted(expected_votes)
