"""`run`: its outputs, its failures, and the files that it may overwrite."""

import pytest

import vchub
from tests.helpers.audio import (
    REFERENCE_PATH,
    SAMPLES_DIRECTORY,
    SOURCE_PATH,
    encode_audio,
    measure_semitone_shift,
)
from tests.helpers.scoring_data import (
    register_checkpoint_plugin,
    write_cases,
    write_clip,
    write_rows,
)
from vchub import VchubError
from vchub.evaluation.cases import read_cases
from vchub.evaluation.generation.manifest import RunManifest


def test_each_case_is_converted_to_its_reference(tmp_path):
    table_path = SAMPLES_DIRECTORY / "cases.csv"
    output_paths = vchub.run(table_path, tmp_path, system="pitch-shift")
    for path, case in zip(output_paths, read_cases(table_path, True), strict=True):
        assert path == tmp_path / f"{case.id}.wav"
        assert abs(measure_semitone_shift(path, case.reference)) < 1


def test_run_continues_after_failed_case(tmp_path):
    (tmp_path / "bad.wav").write_text("not audio")
    rows = [{"id": "first", "source": "bad.wav"}, {"id": "second", "source": REFERENCE_PATH}]
    with pytest.raises(VchubError, match=r"(?s)1 of 2.*first.*bad.wav"):
        vchub.run(write_rows(tmp_path / "cases.csv", rows), tmp_path / "outputs", system="source")
    assert [path.name for path in (tmp_path / "outputs").glob("[!.]*")] == ["second.wav"]


def test_file_in_table_is_not_overwritten(tmp_path):
    truth_path = write_clip(tmp_path / "a.wav")
    rows = [{"id": "a", "source": REFERENCE_PATH, "truth": truth_path.name}]
    with pytest.raises(VchubError, match="one of the inputs"):
        vchub.run(write_rows(tmp_path / "cases.csv", rows), tmp_path, system="source")


def test_only_files_that_vchub_wrote_are_overwritten(tmp_path):
    table_path, output_directory = write_cases(tmp_path), tmp_path / "run" / "outputs" / "source"
    first_path, second_path = vchub.run(table_path, output_directory, system="source")
    expected_output = first_path.read_bytes()
    encode_audio(second_path, vchub.read_audio(SOURCE_PATH), "pcm_s16le")
    unrelated_contents = second_path.read_bytes()
    with pytest.raises(VchubError, match=r"vchub did not write case1\.wav"):
        vchub.run(table_path, output_directory, system="source")
    with pytest.raises(VchubError, match=r"vchub did not write case1\.wav"):
        vchub.bench(table_path, tmp_path / "run", systems="source", metrics="secs")
    assert second_path.read_bytes() == unrelated_contents

    second_path.unlink()
    first_path.write_bytes(expected_output[:10])
    vchub.run(table_path, output_directory, system="source", resume=True)
    assert first_path.read_bytes() == expected_output


def test_interrupted_run_never_mixes_old_and_new_outputs(tmp_path):
    table_path, output_directory = write_cases(tmp_path), tmp_path / "outputs"
    register_checkpoint_plugin(tmp_path)
    first_path, second_path = vchub.run(table_path, output_directory, system="mine")
    old_output = first_path.read_bytes()
    write_clip(tmp_path / "checkpoint.wav", recording=REFERENCE_PATH)

    def cancel_second_case(fraction, step):
        if fraction > 0.5 and first_path.read_bytes() != old_output:
            raise vchub.CancelledError

    with pytest.raises(vchub.CancelledError):
        vchub.run(table_path, output_directory, system="mine", progress=cancel_second_case)
    with pytest.raises(VchubError, match="1 of 2 outputs are from an earlier run"):
        vchub.score(table_path, {"mine": output_directory}, tmp_path / "run", metrics="secs")
    vchub.run(table_path, output_directory, system="mine", resume=True)
    assert second_path.read_bytes() == first_path.read_bytes() != old_output


def test_table_with_mixed_tasks_is_rejected(tmp_path):
    table_path = write_cases(tmp_path, task="emotion", emotion="sad")
    table_path.write_text(table_path.read_text().replace(",emotion,sad", ",zero-shot,", 1))
    with pytest.raises(VchubError, match="mixes the tasks emotion, zero-shot"):
        vchub.run(table_path, tmp_path / "outputs", system="source")


@pytest.mark.usefixtures("fast_adaptation")
def test_emotion_column_is_applied_in_table_with_reference(tmp_path):
    outputs = {}
    for emotion in "angry", "sad":
        table_path = write_cases(tmp_path, 1, emotion=emotion, reference=REFERENCE_PATH)
        [output_path] = vchub.run(table_path, tmp_path / emotion)
        outputs[emotion] = output_path.read_bytes()
    system_entries = RunManifest.read(tmp_path / "sad").systems.values()
    assert [entry["name"] for entry in system_entries] == ["zsdevc"]
    assert outputs["angry"] != outputs["sad"]
