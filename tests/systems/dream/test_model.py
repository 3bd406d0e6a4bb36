"""The F0 that the bundled DreamVG samples for a description."""

import numpy as np
import pytest
import torch

from vchub.models.weights import load_network
from vchub.registry import find_card
from vchub.systems.dream.model import DREAMVG_NAME, DreamVgConfig, DreamVgModel


@pytest.fixture(scope="module")
def network():
    weights = find_card(DREAMVG_NAME).weights
    return load_network(weights, DREAMVG_NAME, DreamVgModel, DreamVgConfig, torch.device("cpu"))


def sample_median_log_f0(network, description):
    text = network.encode_description(description)
    voices = [network.sample_voice(text, guidance=2, seed=seed) for seed in range(5)]
    return np.median([f0_stats.median for _, f0_stats in voices])


@pytest.mark.parametrize(
    ("lower_description", "higher_description"),
    [
        ("a deep man", "a man"),
        ("a man", "a man, not deep"),
        ("a man", "a guy whose voice isn't deep"),
        ("a woman who is not high-pitched", "a woman"),
        ("낮고 굵은 남자 목소리", "남자 목소리"),
        ("남자 목소리", "여자 목소리"),
        ("eine tiefe Frauenstimme", "eine hohe Frauenstimme"),
        ("a monk", "a nun"),
        ("not a woman", "not a man"),
    ],
)
def test_f0_follows_negations_paraphrases_and_other_languages(
    network, lower_description, higher_description
):
    lower_log_f0 = sample_median_log_f0(network, lower_description)
    higher_log_f0 = sample_median_log_f0(network, higher_description)
    assert 12 * (higher_log_f0 - lower_log_f0) > 1
