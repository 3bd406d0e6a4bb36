"""Plugin commands that run once for a manifest of cases."""

import numpy as np
import pandas as pd
import pytest

from tests.helpers.audio import SAMPLES_DIRECTORY, SOURCE_PATH, make_noise
from tests.helpers.plugins import add_script_plugin
from vchub import Audio, CancelledError, VchubError, convert, read_audio, run
from vchub.audio import collect_warnings
from vchub.evaluation.suites.degradation import AudioDegrader
from vchub.models import vad

CASES_PATH = SAMPLES_DIRECTORY / "cases.csv"


def test_command_runs_once_and_a_crash_fails_only_one_case(tmp_path):
    code = """
        cases = list(csv.DictReader(open(sys.argv[1])))
        print(len(cases), file=open("case_counts", "a"))
        shutil.copy(cases[0]["source"], cases[0]["output"])
        if len(cases) == 3:
            open(cases[1]["output"], "wb").write(open(cases[1]["source"], "rb").read(30000))
            sys.exit("CUDA error")
    """
    add_script_plugin(tmp_path, code, ["{cases}"])
    with pytest.raises(VchubError, match=r"(?s)1 of 3 could not.*CUDA error"):
        run(CASES_PATH, tmp_path / "out", system="mine")
    assert len(list(tmp_path.glob("out/*.wav"))) == 2

    add_script_plugin(tmp_path, code, ["{cases}"], timeout=900)  # This invalidates no output.
    output_paths = run(CASES_PATH, tmp_path / "out", system="mine", resume=True)
    assert (tmp_path / "case_counts").read_text().split() == ["3", "1", "1"]
    for output_path, source_name in zip(output_paths, pd.read_csv(CASES_PATH).source, strict=True):
        expected = read_audio(SAMPLES_DIRECTORY / source_name).samples
        np.testing.assert_allclose(read_audio(output_path).samples, expected, atol=1e-4)


def test_cancellation_keeps_the_finished_outputs(tmp_path):
    code = """
        for case in list(csv.DictReader(open(sys.argv[1])))[:2]:
            shutil.copy(case["source"], case["output"])
            time.sleep(0.05)
        time.sleep(600)
    """
    add_script_plugin(tmp_path, code, ["{cases}"])

    def cancel_after_first_case(fraction, stage):
        if fraction >= 1 / 3:
            raise CancelledError("Cancelled.")

    with pytest.raises(CancelledError):
        run(CASES_PATH, tmp_path / "out", system="mine", progress=cancel_after_first_case)
    assert len(list(tmp_path.glob("out/*.wav"))) == 1


def test_each_source_is_checked_for_speech_once(tmp_path, monkeypatch, source_audio):
    code = """
        cases = list(csv.DictReader(open(sys.argv[1])))
        print(len(cases), file=open("case_counts", "a"))
        for case in cases:
            shutil.copy(case["source"], case["output"])
    """
    add_script_plugin(tmp_path, code, ["{cases}"], needs_voice=False)
    source_paths = [
        make_noise(5).save(tmp_path / "in" / "noise.wav"),
        source_audio.save(tmp_path / "in" / "speech.wav"),
    ]
    checked_names = []
    check_has_speech = vad.check_has_speech

    def record_check(recording, check_cancelled):
        checked_names.append(recording.name)
        check_has_speech(recording, check_cancelled)

    monkeypatch.setattr(vad, "check_has_speech", record_check)
    with pytest.raises(VchubError, match=r"(?s)1 of 2 could not.*noise.wav: no speech"):
        convert(tmp_path / "in", tmp_path / "out", system="mine")
    assert checked_names == [str(path) for path in source_paths]
    assert (tmp_path / "case_counts").read_text().split() == ["1"]
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["speech.wav"]


def test_source_that_the_vad_misses_is_converted_with_a_warning(tmp_path):
    code = """
        for case in csv.DictReader(open(sys.argv[1])):
            shutil.copy(case["source"], case["output"])
    """
    add_script_plugin(tmp_path, code, ["{cases}"], needs_voice=False)
    whisper = AudioDegrader(None).apply_condition("whisper", SOURCE_PATH)
    source_path = Audio(whisper.samples[:20_000], whisper.rate).save(tmp_path / "in" / "a.wav")
    with collect_warnings() as warnings:
        convert(source_path.parent, tmp_path / "out", system="mine")
    expected = f"{source_path}: no speech detected; it was converted in case it is a whisper."
    assert warnings == [expected]
