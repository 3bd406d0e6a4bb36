"""Synthesize phone-aligned speech with Kokoro, for `vchub train make-a-voice --with readings=`.

uv run --group recipes recipes/aligned_readings.py -o DIRECTORY [--minutes 70] [--languages en es]
"""

import argparse
import csv
from pathlib import Path

import numpy as np
from random_text import join_with_commas, sample_words

from vchub.audio import Audio
from vchub.dsp.constants import SAMPLE_RATE
from vchub.models.kokoro import DEFAULT_VOICES, KokoroTts
from vchub.text.g2p import phonemize_text

COLUMNS = ("path", "speaker", "language", "symbols", "frames")
WORD_BOUNDARY = "|"  # Replaces the space symbol in the table, where spaces separate the symbols.
COMMA_PROBABILITY = 0.06
FINAL_PUNCTUATION = list("......?!")  # Repetition sets the probabilities.
SPEED_RANGE = (0.95, 1.1)
OUTPUT_GAIN = 0.5


def sample_sentence(language: str, rng: np.random.Generator) -> str:
    """Return a sentence of at least 3 random words, with random punctuation."""
    words = sample_words(language, rng)[-rng.integers(3, 20) :]
    text = join_with_commas(words, COMMA_PROBABILITY, rng).rstrip(",")
    return text + rng.choice(FINAL_PUNCTUATION)


def main() -> None:
    """Write the clips and their `index.csv`."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--minutes", type=float, default=70, help="total duration")
    parser.add_argument(
        "--languages",
        nargs="+",
        default=["en", "en", "en", "es"],
        help="repeat a language to sample it more often",
    )
    arguments = parser.parse_args()

    tts = KokoroTts()
    rng = np.random.default_rng(1)
    rows = []
    total_seconds = 0.0
    while total_seconds < 60 * arguments.minutes:
        language = str(rng.choice(arguments.languages))
        symbols = " ".join(phonemize_text(sample_sentence(language, rng), language))
        speech, _ = tts.synthesize_fast(symbols, language, rng.uniform(*SPEED_RANGE))
        audio = Audio(OUTPUT_GAIN * speech.waveform.numpy(), SAMPLE_RATE)
        relative_path = f"{language}/{len(rows) + 1:05}.flac"
        audio.save(arguments.output / relative_path)
        phones = " ".join(phone.symbol.replace(" ", WORD_BOUNDARY) for phone in speech.phones)
        durations = " ".join(str(phone.frame_count) for phone in speech.phones)
        rows.append([relative_path, DEFAULT_VOICES[language], language, phones, durations])
        total_seconds += audio.seconds
    with (arguments.output / "index.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([COLUMNS, *rows])


if __name__ == "__main__":
    main()
