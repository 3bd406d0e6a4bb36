"""Template-based generation of training prompts from a voice's trait values."""

import math
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

type Interval = tuple[float, float]
type Constraints = dict[str, Interval]  # The interval of each trait that a prompt mentions.

PHRASEBOOK = tomllib.loads(Path(__file__).with_name("phrasebook.toml").read_text("utf-8"))
TRAITS: dict[str, dict[str, Any]] = PHRASEBOOK["traits"]
POLARITY_SIGNS = {"low": -1, "high": 1}
# The z-scores, among voices of the same sex, for which an adjective of each degree is true.
DEGREE_INTERVALS = {
    "slight": (0.2, 1.1),
    "unmodified": (0.6, math.inf),
    "strong": (1.2, math.inf),
    "negated": (-math.inf, -0.3),
}
DEGREE_WEIGHTS = {"slight": 0.15, "unmodified": 1.0, "strong": 1.0, "negated": 0.3}
TRAIT_NOUN_MIN_Z_SCORE = 0.9  # For a noun that implies a trait, such as "grandfather" or "tenor".

# {adjectives} is every trait phrase; {first} and {rest} split them. Repeats are sampled more often.
TEMPLATES = (
    "a {adjectives} {speaker}",
    "a {adjectives} {speaker}",
    "a {adjectives} {sex} {voice}",
    "a {adjectives} {sex} {voice}",
    "a {speaker} with a {adjectives} {voice}",
    "a {speaker} with a {adjectives} {voice}",
    "{adjectives} {speaker}",
    "{sex}, {adjectives}",
    "a {speaker} whose {voice} is {adjectives}",
    "a {speaker} who sounds {adjectives}",
    "a {speaker}, {adjectives}",
    "the {adjectives} {voice} of a {speaker}",
    "a {speaker}'s {voice}, {adjectives}",
    "{pronoun} sounds {adjectives}",
    "{possessive} {voice} is {adjectives}",
    "a {first} {speaker} with a {rest} {voice}",
    "a {first} {speaker}, {rest}",
    "a {first} {speaker} speaking in a {rest} {voice}",
    "{first} {sex} {voice} that is {rest}",
    "a {first} {speaker}. {pronoun} is {rest}",
    "a {adjectives} {voice}, like a {speaker}",
    "a {first} {speaker} but {rest}",
)
NO_ADJECTIVE_TEMPLATES = ("a {speaker}", "a {speaker}'s {voice}", "a {sex} {voice}")
NEGATION_TEMPLATES = (
    "a {speaker} who does not have a {adjective} {voice}",
    "a {speaker} without a {adjective} {voice}",
    "a {speaker} who doesn't sound {adjective}",
    "a {speaker}, but don't make it {adjective}",
    "a {speaker}, nothing {adjective}",
    "a {speaker} who isn't {adjective}",
    "a {speaker} with no {adjective} {voice}",
    "a {speaker}, definitely not {adjective}",
    "a {speaker} whose {voice} is not {adjective}",
    "not {adjective}, a {speaker}",
    "a {speaker}, the opposite of {adjective}",
    "a {speaker} that shouldn't be {adjective}",
    "a {speaker}, avoid a {adjective} {voice}",
    "a {speaker}, less {adjective}",
    "not {adjective}",
    "not a {adjective} {voice}",
)
CONJUNCTIONS = (", ", ", ", " and ", " and ", " ", " yet ")

UNSPECIFIED_SEX_PROBABILITY = 0.15
NEGATED_TRAIT_PROBABILITY = 0.13
NEGATED_SEX_PROBABILITY = 0.02
TRAIT_NOUN_PROBABILITY = 0.35
PREFIX_PROBABILITY = 0.3
SUFFIX_PROBABILITY = 0.12
PHRASE_COUNT_PROBABILITIES = (0.06, 0.36, 0.33, 0.17, 0.08)  # Of 0 to 4 trait phrases.
# Negations favor the most frequent traits, and half use one of a trait's first three adjectives.
NEGATION_WEIGHT_EXPONENT = 1.5
COMMON_ADJECTIVE_COUNT = 3


class Prompt(NamedTuple):
    """A voice description, and the trait values of which it is true."""

    text: str
    constraints: Constraints


class TraitPhrase(NamedTuple):
    """A statement about one trait, such as (pitch, low, strong) for "very deep"."""

    trait: str
    polarity: str
    degree: str

    @property
    def sampling_weight(self) -> float:
        """The unnormalized probability of sampling this phrase."""
        return TRAITS[self.trait].get("sampling_weight", 1) * DEGREE_WEIGHTS[self.degree]

    @property
    def interval(self) -> Interval:
        """The trait's z-scores for which this phrase is true."""
        return _orient_interval(DEGREE_INTERVALS[self.degree], POLARITY_SIGNS[self.polarity])

    @property
    def adjectives(self) -> list[str]:
        """The synonyms that express this trait and polarity."""
        return TRAITS[self.trait][self.polarity]


def sample_prompt(traits: Mapping[str, float], rng: np.random.Generator) -> Prompt:
    """Sample a prompt that is true of `traits`.

    Args:
        traits: A z-score for each of `TRAITS`. `sex` is positive for a female voice.
        rng: The source of every random choice.
    """
    constraints: Constraints = {}
    if rng.random() < UNSPECIFIED_SEX_PROBABILITY:
        sex = "any"
    else:
        sex = "female" if traits["sex"] > 0 else "male"
        constraints["sex"] = _orient_interval((0, math.inf), traits["sex"])
    speaker_words = PHRASEBOOK["speakers"][sex]
    speaker_noun = _sample_item(speaker_words["nouns"], rng)

    if rng.random() < NEGATED_TRAIT_PROBABILITY:
        negation = _sample_trait_negation(traits, speaker_noun, constraints, rng)
        if negation is not None:
            return negation
    if sex != "any" and rng.random() < NEGATED_SEX_PROBABILITY:
        return Prompt(_sample_sex_negation(sex, speaker_noun, rng), constraints)

    noun_traits = [
        trait
        for trait in ("age", "pitch")
        if trait in speaker_words and abs(traits[trait]) > TRAIT_NOUN_MIN_Z_SCORE
    ]
    has_trait_noun = bool(noun_traits) and rng.random() < TRAIT_NOUN_PROBABILITY
    if has_trait_noun:
        trait = _sample_item(noun_traits, rng)
        polarity = "high" if traits[trait] > 0 else "low"
        speaker_noun = _sample_item(speaker_words[trait][polarity], rng)
        constraints[trait] = _orient_interval((TRAIT_NOUN_MIN_Z_SCORE, math.inf), traits[trait])

    phrase_texts = []
    for _ in range(rng.choice(len(PHRASE_COUNT_PROBABILITIES), p=PHRASE_COUNT_PROBABILITIES)):
        candidates = _list_true_phrases(traits, constraints)
        if candidates:
            phrase = _sample_phrase(candidates, rng)
            constraints[phrase.trait] = phrase.interval
            adverb = _sample_item(PHRASEBOOK["adverbs"].get(phrase.degree, [""]), rng)
            phrase_texts.append(f"{adverb} {_sample_item(phrase.adjectives, rng)}".strip())
    text = _fill_template(phrase_texts, speaker_noun, speaker_words, has_trait_noun, rng)
    return Prompt(text, constraints)


def list_prompt_phrases() -> list[str]:
    """Return the phrasebook's phrases, and the text of the templates without their fields."""
    templates = (*TEMPLATES, *NO_ADJECTIVE_TEMPLATES, *NEGATION_TEMPLATES)
    template_texts = [re.sub(r"\{\w+\}", " ", template) for template in templates]
    return [*_iterate_phrases(PHRASEBOOK), *template_texts, *CONJUNCTIONS]


def _iterate_phrases(table: Mapping[str, Any]) -> Iterator[str]:
    """Yield the items of every array in `table` and its subtables."""
    for value in table.values():
        if isinstance(value, dict):
            yield from _iterate_phrases(value)
        elif isinstance(value, list):
            yield from value


def _fill_template(
    phrases: Sequence[str],
    speaker_noun: str,
    speaker_words: Mapping[str, Any],
    must_use_noun: bool,
    rng: np.random.Generator,
) -> str:
    templates = list(TEMPLATES if phrases else NO_ADJECTIVE_TEMPLATES)
    if must_use_noun:
        templates = [template for template in templates if "{speaker}" in template]
    if len(phrases) < 2:
        templates = [template for template in templates if "{rest}" not in template]
    pronoun, possessive = speaker_words.get("pronouns", ["it", "the"])
    text = _sample_item(templates, rng).format(
        adjectives=_join_phrases(phrases, rng),
        first=_join_phrases(phrases[:1], rng),
        rest=_join_phrases(phrases[1:], rng),
        speaker=speaker_noun,
        sex=_sample_item(speaker_words.get("adjectives", [""]), rng),
        voice=_sample_item(PHRASEBOOK["voice_nouns"], rng),
        pronoun=pronoun,
        possessive=possessive,
    )
    if text.startswith("a ") and rng.random() < PREFIX_PROBABILITY:
        text = f"{_sample_item(PHRASEBOOK['prefixes'], rng)} {text}"
    if rng.random() < SUFFIX_PROBABILITY:
        text = f"{text} {_sample_item(PHRASEBOOK['suffixes'], rng)}"
    text = " ".join(text.split()).lstrip(", ")  # Remove what empty fields leave behind.
    return re.sub(r"\ba (?=[aeiou])", "an ", text)


def _sample_trait_negation(
    traits: Mapping[str, float],
    speaker_noun: str,
    constraints: Constraints,
    rng: np.random.Generator,
) -> Prompt | None:
    """Sample a prompt that negates one trait, or return None if no negation is true.

    Sentence encoders are nearly insensitive to "not", so negation has dedicated templates.
    """
    candidates = [
        phrase for phrase in _list_true_phrases(traits, constraints) if phrase.degree == "negated"
    ]
    if not candidates:
        return None
    phrase = _sample_phrase(candidates, rng, NEGATION_WEIGHT_EXPONENT)
    template = _sample_item(NEGATION_TEMPLATES, rng)
    adjective_count = rng.choice([COMMON_ADJECTIVE_COUNT, len(phrase.adjectives)])
    text = template.format(
        speaker=speaker_noun,
        adjective=_sample_item(phrase.adjectives[:adjective_count], rng),
        voice=_sample_item(PHRASEBOOK["voice_nouns"], rng),
    )
    speaker_constraints = constraints if "{speaker}" in template else {}
    return Prompt(text, speaker_constraints | {phrase.trait: phrase.interval})


def _sample_sex_negation(sex: str, speaker_noun: str, rng: np.random.Generator) -> str:
    opposite_words = PHRASEBOOK["speakers"]["male" if sex == "female" else "female"]
    opposite_noun = opposite_words["nouns"][0]
    texts = [
        f"not a {opposite_noun}",
        f"not {_sample_item(opposite_words['adjectives'], rng)}",
        f"a {speaker_noun}, not a {opposite_noun}",
    ]
    return _sample_item(texts, rng)


def _list_true_phrases(traits: Mapping[str, float], constraints: Constraints) -> list[TraitPhrase]:
    """Return every phrase that is true of `traits`, except for traits already in `constraints`."""
    return [
        TraitPhrase(trait, polarity, degree)
        for trait, entry in TRAITS.items()
        for polarity, sign in POLARITY_SIGNS.items()
        if polarity in entry and trait not in constraints
        for degree, (lower_bound, upper_bound) in DEGREE_INTERVALS.items()
        if lower_bound <= sign * traits[trait] <= upper_bound
    ]


def _sample_phrase(
    candidates: Sequence[TraitPhrase], rng: np.random.Generator, weight_exponent: float = 1
) -> TraitPhrase:
    weights = np.array([phrase.sampling_weight for phrase in candidates]) ** weight_exponent
    return candidates[rng.choice(len(candidates), p=weights / weights.sum())]


def _orient_interval(interval: Interval, sign: float) -> Interval:
    """Return `interval` if `sign` is positive, and otherwise its reflection about 0."""
    lower_bound, upper_bound = interval
    return interval if sign > 0 else (-upper_bound, -lower_bound)


def _join_phrases(phrases: Sequence[str], rng: np.random.Generator) -> str:
    if len(phrases) < 2:
        return "".join(phrases)
    return ", ".join(phrases[:-1]) + _sample_item(CONJUNCTIONS, rng) + phrases[-1]


def _sample_item(choices: Sequence[str], rng: np.random.Generator) -> str:
    return choices[int(rng.integers(len(choices)))]
