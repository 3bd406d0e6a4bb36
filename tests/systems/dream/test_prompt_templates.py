"""Generation of training prompts."""

import re

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers.audio import REPOSITORY_ROOT
from vchub.systems.dream.prompt_templates import (
    NEGATION_TEMPLATES,
    TEMPLATES,
    TRAITS,
    sample_prompt,
)

HELD_OUT_NOUN_PATTERN = r"\b(?:bloke|lass|one of the|adult \w*male|chap|madam|somebody)\b"


def sample_traits(rng):
    return {trait: rng.normal() for trait in TRAITS}


@given(st.integers(0, 10_000))
def test_prompt_constraints_hold_for_its_traits(seed):
    rng = np.random.default_rng(seed)
    traits = sample_traits(rng)
    prompt = sample_prompt(traits, rng)
    assert prompt.text
    assert "{" not in prompt.text
    for trait, (lower_bound, upper_bound) in prompt.constraints.items():
        assert lower_bound <= traits[trait] <= upper_bound


def test_evaluation_descriptions_are_disjoint_from_training_prompts():
    """Each evaluation description has a speaker noun that no training prompt has."""
    descriptions = pd.read_csv(REPOSITORY_ROOT / "eval/text-guided/descriptions.csv").description
    assert descriptions.str.lower().str.contains(HELD_OUT_NOUN_PATTERN).all()

    rng = np.random.default_rng(0)
    prompts = [sample_prompt(sample_traits(rng), rng).text for _ in range(2000)]
    training_text = " | ".join([*prompts, *TEMPLATES, *NEGATION_TEMPLATES])
    assert not re.search(HELD_OUT_NOUN_PATTERN, training_text)
