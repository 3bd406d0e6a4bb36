"""Synthesize training speech with the phones that English lacks, from random sentences.

uv run --group recipes recipes/synthetic_languages.py VOICES -o DIRECTORY [--speakers 140]

VOICES is a directory of Kokoro's voice files. The output has a subdirectory for each synthetic
speaker. A speaker changes language between clips, so that training includes references in another
language than the target's.
"""

import argparse
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from piper_tts.phonemize_espeak import EspeakPhonemizer
from random_text import sample_words
from tqdm import tqdm

from vchub.audio import Audio
from vchub.models.kokoro import KOKORO_SAMPLE_RATE
from vchub.models.kokoro_mel_decoder import ACOUSTIC_STYLE_SIZE
from vchub.utils.hub import fetch_model_file, read_model_json

MODEL = "onnx-community/Kokoro-82M-v1.0-ONNX"
STYLE_SIZE = 2 * ACOUSTIC_STYLE_SIZE
LANGUAGE_PROBABILITIES = {"fr": 0.5, "pt": 0.35, "es": 0.15}
ESPEAK_VOICES = {"fr": "fr", "pt": "pt-br", "es": "es"}
ROMANCE_VOICE_PREFIXES = ("f", "p", "e", "i")  # French, Portuguese, Spanish and Italian.
SECONDS_PER_SPEAKER = 18
BLEND_WEIGHT_RANGE = (0.2, 0.9)
SPEED_RANGE = (0.9, 1.2)


def sample_voice(voices: Mapping[str, np.ndarray], rng: np.random.Generator) -> np.ndarray:
    """Blend a Romance-language voice with any voice of the same sex, at half weight for prosody."""
    base_name = rng.choice([name for name in voices if name.startswith(ROMANCE_VOICE_PREFIXES)])
    other_name = rng.choice([name for name in voices if name[1] == base_name[1]])
    is_acoustic = np.arange(STYLE_SIZE) < ACOUSTIC_STYLE_SIZE
    weights = rng.uniform(*BLEND_WEIGHT_RANGE) * np.where(is_acoustic, 1, 0.5)
    return ((1 - weights) * voices[base_name] + weights * voices[other_name]).astype(np.float32)


def main() -> None:
    """Write `SECONDS_PER_SPEAKER` of clips for each speaker."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("voices", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--speakers", type=int, default=140)
    arguments = parser.parse_args()

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(fetch_model_file(MODEL, "onnx/model.onnx"), options)
    vocabulary = read_model_json(MODEL, "tokenizer.json")["model"]["vocab"]
    phonemizer = EspeakPhonemizer()
    voices = {
        path.stem: np.fromfile(path, np.float32).reshape(-1, 1, STYLE_SIZE)
        for path in sorted(arguments.voices.glob("*.bin"))
    }

    def synthesize_sentence(language: str, voice: np.ndarray, rng: np.random.Generator) -> Audio:
        text = " ".join(sample_words(language, rng)) + "."
        sentences = phonemizer.phonemize(ESPEAK_VOICES[language], text)
        symbols = [symbol for sentence in sentences for symbol in sentence]
        token_ids = [vocabulary[symbol] for symbol in symbols if symbol in vocabulary]
        inputs = {
            "input_ids": [[0, *token_ids, 0]],
            "style": voice[len(token_ids)],
            "speed": rng.uniform(*SPEED_RANGE, 1).astype(np.float32),
        }
        return Audio(session.run(None, inputs)[0].ravel(), KOKORO_SAMPLE_RATE)

    languages = list(LANGUAGE_PROBABILITIES)
    for speaker_index in tqdm(range(arguments.speakers), mininterval=30):
        rng = np.random.default_rng(speaker_index)
        voice = sample_voice(voices, rng)
        speaker_directory = arguments.output / f"kokoro-{speaker_index}"
        total_seconds = 0.0
        while total_seconds < SECONDS_PER_SPEAKER:
            language = rng.choice(languages, p=list(LANGUAGE_PROBABILITIES.values()))
            audio = synthesize_sentence(language, voice, rng)
            audio.save(speaker_directory / f"{total_seconds:04.1f}-{language}.flac")
            total_seconds += audio.seconds


if __name__ == "__main__":
    main()
