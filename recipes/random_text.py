"""Random sentences for the recipes that synthesize speech, so that they need no text corpus."""

import numpy as np
import wordfreq

VOCABULARY_SIZE = 8000
ZIPF_OFFSET = 10
ZIPF_EXPONENT = 0.9
WORD_COUNT_RANGE = (9, 17)


def sample_words(language: str, rng: np.random.Generator) -> list[str]:
    """Return 9 to 16 common words of `language`, drawn from a Zipf-Mandelbrot distribution."""
    vocabulary = [word for word in wordfreq.top_n_list(language, VOCABULARY_SIZE) if word.isalpha()]
    weights = np.arange(ZIPF_OFFSET, ZIPF_OFFSET + len(vocabulary)) ** -ZIPF_EXPONENT
    word_count = rng.integers(*WORD_COUNT_RANGE)
    return rng.choice(vocabulary, word_count, p=weights / weights.sum()).tolist()


def join_with_commas(words: list[str], comma_probability: float, rng: np.random.Generator) -> str:
    """Join `words` with spaces, appending a comma to each with `comma_probability`."""
    return " ".join(f"{word}," if rng.random() < comma_probability else word for word in words)
