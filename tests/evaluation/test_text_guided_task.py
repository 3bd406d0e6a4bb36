"""Running and scoring the text-guided task."""

import shutil

import numpy as np
import pandas as pd
import pytest

import vchub
from tests.helpers.audio import SAMPLES_DIRECTORY, SOURCE_PATH
from vchub import VchubError, convert, read_audio

FEMALE_SOURCE_PATH = SAMPLES_DIRECTORY / "british-woman-line.flac"
UNCONVERTED = "(unconverted source)"


def test_contrast_pairs_are_ordered_and_a_missing_partner_fails(tmp_path):
    cases = pd.DataFrame(
        [
            ("low", "a deep man", "m", "deeper", "high", SOURCE_PATH),
            ("high", "a high-pitched woman", "F", "", "", SOURCE_PATH),
            ("repeat", "a deep man", "m", "same", "low", FEMALE_SOURCE_PATH),
        ],
        columns=["id", "description", "sex", "contrast", "partner", "source"],
    )
    cases_path = tmp_path / "cases.csv"
    cases.assign(seed=3).to_csv(cases_path, index=False)
    outputs = {"complete": tmp_path / "complete", "partial": tmp_path / "partial"}
    vchub.run(cases_path, outputs["complete"], system="dreamvg")
    expected = convert(SOURCE_PATH, describe="a deep man", seed=3)
    actual = read_audio(outputs["complete"] / "low.wav")
    assert np.allclose(actual.samples, expected.samples, atol=1e-4)

    outputs["partial"].mkdir()
    shutil.copy(outputs["complete"] / "low.wav", outputs["partial"])
    leaderboard = vchub.score(cases_path, outputs, tmp_path / "run", metrics="traits")
    table = leaderboard.table
    assert leaderboard.results.stamp["task"] == "text-guided"
    assert table.pitch_order.to_dict() == {"complete": 1, "partial": 0, UNCONVERTED: 0}
    assert table.sex["complete"] == 1
    assert table.same_voice["complete"] > 0.75 > table.same_voice[UNCONVERTED]
    assert "agree with listeners on: sex" in str(leaderboard)

    cases.assign(source=SOURCE_PATH, partner="unknown").to_csv(cases_path, index=False)
    with pytest.raises(VchubError, match="low: partner must be another case's id"):
        vchub.score(cases_path, outputs, tmp_path / "invalid-run")
