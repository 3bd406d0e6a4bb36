"""Distill-MOS, DNSMOS and UTMOS against their reference implementations."""

import shutil

import pytest

from tests.helpers import tiny_models
from tests.helpers.audio import REFERENCE_PATH, SOURCE_PATH, load_waveform, make_noise
from tests.helpers.judges import load_named_judge, run_judge
from vchub import Audio, VchubError, score_clip
from vchub.dsp.constants import SAMPLE_RATE
from vchub.evaluation.judges.clip import Clip
from vchub.evaluation.scoring.config import ScoringConfig


@pytest.fixture(scope="module")
def reference_distill_mos():
    from distillmos import ConvTransformerSQAModel

    return ConvTransformerSQAModel().eval()


@pytest.mark.parametrize("duration_seconds", [0.5, 4.87, 7.6, 9.5])
def test_distill_mos_matches_its_package(reference_distill_mos, duration_seconds):
    waveform = load_waveform(REFERENCE_PATH)[: int(duration_seconds * SAMPLE_RATE)]
    expected = reference_distill_mos(waveform[None]).item()
    assert run_judge("distill-mos", waveform)["mos"] == pytest.approx(expected, abs=1e-3)
    fast_judge = load_named_judge("distill-mos", precision="fast")
    assert fast_judge.observe(Clip(waveform))["mos"] == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize(
    ("duration_seconds", "expected"),
    [
        (2.5, (2.90479, 3.35400, 3.73519, 3.29648)),  # Doubled until a window fits.
        (19, (3.48032, 3.70366, 4.20025, 4.05612)),  # The windows from 7 s on are skipped.
    ],
)
def test_dnsmos_matches_speechmos(duration_seconds, expected):
    """`expected` is from `speechmos.dnsmos.run` in speechmos 0.0.1.1."""
    waveform = load_waveform(REFERENCE_PATH).repeat(2)[: int(duration_seconds * SAMPLE_RATE)]
    columns = ("dnsmos", "dnsmos_sig", "dnsmos_bak", "dnsmos_p808")
    expected_scores = dict(zip(columns, expected, strict=True))
    assert run_judge("dnsmos", waveform) == pytest.approx(expected_scores, abs=1e-3)


def test_noise_lowers_dnsmos(source_audio):
    noisy_audio = Audio(
        source_audio.samples + make_noise(source_audio.seconds, 0.05, source_audio.rate).samples,
        source_audio.rate,
    )
    clean_scores = score_clip(source_audio, metrics="dnsmos")
    noisy_scores = score_clip(noisy_audio, metrics="dnsmos")
    assert clean_scores["dnsmos"] > noisy_scores["dnsmos"] + 0.5
    assert clean_scores["dnsmos_bak"] > noisy_scores["dnsmos_bak"] + 1


def test_utmos_matches_reference_implementation(tmp_path):
    predict_mos = tiny_models.write_utmos_checkpoint(tmp_path / "utmos.pt")
    waveform = load_waveform(SOURCE_PATH)
    actual = run_judge("utmos", waveform, tmp_path / "utmos.pt")["utmos"]
    assert actual == pytest.approx(predict_mos(waveform), abs=1e-5)


def test_replacing_checkpoint_changes_stamp_and_invalid_one_is_rejected(tmp_path):
    checkpoint_path = tmp_path / "a.pt"

    def build_judge_stamp():
        config = ScoringConfig.from_arguments([], {"utmos": checkpoint_path})
        return config.build_stamp()["judges"]["utmos"]

    shutil.copy(SOURCE_PATH, checkpoint_path)
    original_stamp = build_judge_stamp()
    shutil.copy(REFERENCE_PATH, checkpoint_path)
    assert build_judge_stamp() != original_stamp
    with pytest.raises(VchubError, match=r"Cannot load a\.pt for the judge utmos"):
        load_named_judge("utmos", checkpoint_path)
