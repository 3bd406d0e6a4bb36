"""Hypothesis selection and sampling in Whisper's temperature fallback."""

import pytest
import torch

from vchub.evaluation.judges.whisper_fallback import Hypothesis, Sampler, select_hypothesis

SENTENCE = "The last ferry leaves at nine."


def make_hypothesis(text=SENTENCE, mean_log_probability=-0.3, is_truncated=False):
    return Hypothesis(text, mean_log_probability, is_truncated, audio_seconds=10)


def test_accepted_hypothesis_consumes_no_retry():
    retries = iter([make_hypothesis("other")])
    assert select_hypothesis(make_hypothesis(), retries).text == SENTENCE
    assert next(retries).text == "other"


@pytest.mark.parametrize(
    "rejected", [make_hypothesis("ai " * 40, -0.1), make_hypothesis("Improbable.", -1.01)]
)
def test_first_retry_within_both_thresholds_is_selected(rejected):
    retries = [rejected, make_hypothesis(SENTENCE, -1), make_hypothesis("Later.", -0.1)]
    assert select_hypothesis(rejected, retries).text == SENTENCE


def test_most_probable_non_loop_is_selected_if_all_are_rejected():
    long_loop = make_hypothesis("ai " * 100, -0.1)
    truncated_loop = make_hypothesis("あい" * 99, -0.1, is_truncated=True)
    retries = [make_hypothesis(SENTENCE, -1.2), truncated_loop, make_hypothesis("Random.", -4)]
    assert select_hypothesis(long_loop, retries).text == SENTENCE


def test_refrain_is_not_replaced_by_an_improbable_retry():
    refrain = make_hypothesis("Let it be. " * 8, -0.2)
    assert refrain.needs_fallback
    assert select_hypothesis(refrain, [refrain, make_hypothesis("Random.", -4)]) == refrain


def test_sampler_follows_the_tempered_distribution():
    sampler = Sampler(temperature=0.5)
    logits = torch.tensor([0, 1, 0, 2, 0]).log()
    counts = torch.tensor([sampler.sample_token(logits) for _ in range(2000)]).bincount(minlength=5)
    assert counts[::2].tolist() == [0, 0, 0]
    assert counts[3] / 2000 == pytest.approx(0.8, abs=0.03)
