"""Conversion of whispered, shouted, noisy and extreme-F0 speech, and the tools that measure it."""

import numpy as np
import pytest

from tests.helpers.audio import (
    OTHER_REFERENCE_PATH,
    REFERENCE_PATH,
    SAMPLES_DIRECTORY,
    SOURCE_PATH,
    load_waveform,
    make_noise,
    measure_semitone_shift,
)
from vchub import Audio, VchubError, convert, score_clip
from vchub.dsp.constants import SAMPLE_RATE
from vchub.dsp.f0_tracking import track_f0
from vchub.evaluation.cases import read_cases
from vchub.evaluation.suites.degradation import AudioDegrader
from vchub.evaluation.suites.suite import SUITES_DIRECTORY, Suite

DEGRADER = AudioDegrader(None)
GLITCH_METRICS = ("dropouts", "bursts", "octave_jumps")


def test_whispered_reference_is_unvoiced_and_leaves_the_source_f0_unchanged():
    whisper = DEGRADER.apply_condition("whisper", REFERENCE_PATH)
    assert not track_f0(load_waveform(whisper)).any()
    output = convert(SOURCE_PATH, voice=whisper, fit_steps=0)
    assert abs(measure_semitone_shift(output, SOURCE_PATH)) < 1


@pytest.mark.parametrize("condition", ["whisper", "shout", "high", "low"])
def test_extreme_source_converts_without_glitches(condition):
    source = DEGRADER.apply_condition(condition, SOURCE_PATH)
    scores = score_clip(convert(source, voice=REFERENCE_PATH), source=source, metrics="glitches")
    assert max(scores[name] for name in GLITCH_METRICS) < 0.006


def test_glitch_metrics_detect_synthetic_glitches():
    time_seconds = np.arange(3 * SAMPLE_RATE) / SAMPLE_RATE

    def synthesize_tone(f0_hz):
        phase = 2 * np.pi * np.cumsum(f0_hz) / SAMPLE_RATE
        harmonics = sum(np.sin(order * phase) / order for order in range(1, 12))
        return 0.1 * harmonics * (time_seconds < 2)

    def score_glitches(samples):
        source = Audio(clean_tone, SAMPLE_RATE)
        return score_clip(Audio(samples, SAMPLE_RATE), source=source, metrics="glitches")

    clean_tone = synthesize_tone(np.full(len(time_seconds), 150))
    is_glitch = (time_seconds > 1) & (time_seconds < 1.2)
    noise_burst = make_noise(3).samples * (time_seconds > 2.7)
    assert score_glitches(clean_tone * ~is_glitch)["dropouts"] == pytest.approx(0.1, abs=0.03)
    assert score_glitches(clean_tone + noise_burst)["bursts"] == pytest.approx(0.1, abs=0.03)
    assert score_glitches(synthesize_tone(np.where(is_glitch, 300, 150)))["octave_jumps"] > 0
    clean_scores = score_glitches(clean_tone)
    assert [clean_scores[name] for name in GLITCH_METRICS] == [0, 0, 0]


def test_output_has_a_higher_mos_than_its_noisy_reference():
    reference = DEGRADER.apply_condition("noise", OTHER_REFERENCE_PATH)
    output = convert(SOURCE_PATH, voice=reference)
    assert score_clip(output, metrics="mos")["mos"] > score_clip(reference, metrics="mos")["mos"]


def test_bundled_suites_are_valid_and_unknown_conditions_are_rejected(tmp_path):
    assert all(Suite.find(path).title for path in SUITES_DIRECTORY.glob("*/suite.toml"))
    (tmp_path / "suite.toml").write_text('source_conditions = ["rain"]\ntitel = "x"')
    with pytest.raises(VchubError, match=r"(?s)source_conditions: .*'noise'.*titel"):
        Suite.find(tmp_path)


def test_suite_conditions_are_reproducible(tmp_path):
    def build_cases(directory):
        suite = Suite.find("short-reference")
        table_path = suite.build_cases_table(SAMPLES_DIRECTORY / "cases.csv", directory)[0]
        return read_cases(table_path, True)

    cases = build_cases(tmp_path / "first")
    conditions = [case.get_field("condition") for case in cases]
    assert conditions == 3 * ["reference: clean"] + 3 * ["reference: 3s"]
    assert len(load_waveform(cases[3].reference)) == 3 * SAMPLE_RATE
    rebuilt_cases = build_cases(tmp_path / "second")
    assert rebuilt_cases[3].reference.read_bytes() == cases[3].reference.read_bytes()
