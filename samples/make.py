"""Synthesize the sample clips and their cases table with Piper: uv run samples/make.py."""

import csv
from pathlib import Path
from typing import NamedTuple

import numpy as np
from piper_tts import PiperVoice

from vchub import Audio
from vchub.utils.hub import fetch_model_file

PIPER_REPOSITORY = "rhasspy/piper-voices"
OUTPUT_DIRECTORY = Path(__file__).parent
OUTPUT_GAIN = 0.6
PAUSE_SECONDS = 0.25


class SampleSpeaker(NamedTuple):
    """A Piper voice, with the texts of its source clip and its reference clip."""

    model_path: str
    source_text: str
    reference_text: str


SPEAKERS = {
    "american-man": SampleSpeaker(
        "en/en_US/john/medium/en_US-john-medium.onnx",
        "The last ferry leaves at nine, so we should finish dinner and walk down to the harbour.",
        "My grandfather kept bees behind the orchard. Every June he would lift the heavy frames "
        "into the sun, judge the honey by its colour, and choose one jar to save for the winter.",
    ),
    "american-woman": SampleSpeaker(
        "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
        "Please bring a warm jacket tomorrow, because the weather changes quickly in the "
        "mountains.",
        "The library opens early on market days. Farmers shake the rain from their coats, borrow "
        "a huge pile of books, and usually leave a few apples on the desk for us.",
    ),
    "british-woman": SampleSpeaker(
        "en/en_GB/cori/high/en_GB-cori-high.onnx",
        "Nobody noticed the little green door until the children began to paint the garden wall.",
        "We followed the river for three days without seeing a village. At night the boys fished "
        "from the bank, while I measured our progress on a map that was older than the boat.",
    ),
}
SOURCE_TARGET_PAIRS = [
    ("american-man", "british-woman"),
    ("american-woman", "american-man"),
    ("british-woman", "american-woman"),
]


def synthesize_clip(voice: PiperVoice, text: str) -> Audio:
    """Synthesize `text`, with a pause before, between and after its sentences."""
    sample_rate = voice.config.sample_rate
    pause = np.zeros(int(PAUSE_SECONDS * sample_rate), np.float32)
    segments = [pause]
    for sentence in voice.synthesize(text):
        segments += [sentence.audio_float_array, pause]
    return Audio(OUTPUT_GAIN * np.concatenate(segments), sample_rate)


def write_cases_table(path: Path) -> None:
    """Write one conversion case for each of `SOURCE_TARGET_PAIRS`."""
    with path.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["id", "source", "reference", "text", "speaker"])
        for source, target in SOURCE_TARGET_PAIRS:
            case_id = f"{source.capitalize()}-to-{target.capitalize()}"
            text = SPEAKERS[source].source_text
            writer.writerow([case_id, f"{source}-line.flac", f"{target}-voice.flac", text, target])


def main() -> None:
    """Overwrite the clips and `cases.csv` in this script's directory."""
    for name, speaker in SPEAKERS.items():
        voice = PiperVoice.load(
            fetch_model_file(PIPER_REPOSITORY, speaker.model_path),
            fetch_model_file(PIPER_REPOSITORY, f"{speaker.model_path}.json"),
        )
        synthesize_clip(voice, speaker.source_text).save(OUTPUT_DIRECTORY / f"{name}-line.flac")
        synthesize_clip(voice, speaker.reference_text).save(OUTPUT_DIRECTORY / f"{name}-voice.flac")
    write_cases_table(OUTPUT_DIRECTORY / "cases.csv")


if __name__ == "__main__":
    main()
