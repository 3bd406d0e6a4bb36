"""Train `KokoroMelDecoder` by distillation from Kokoro's waveform generator, on random sentences.

uv run --group recipes recipes/kokoro_sketcher.py -o DIRECTORY [--minutes 10] [--steps 2500]
"""

import argparse
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from random_text import join_with_commas, sample_words
from torch import Tensor
from tqdm import trange

from vchub.dsp.constants import HOP_LENGTH, SAMPLE_RATE
from vchub.dsp.f0_tracking import track_f0
from vchub.dsp.harmonics import compute_harmonic_template
from vchub.dsp.mel import compute_log_mel, compute_mel_loss
from vchub.models.kokoro import DEFAULT_VOICES, KokoroTts, load_kokoro_voices
from vchub.models.kokoro_mel_decoder import (
    MEL_DECODER_NAME,
    KokoroMelDecoder,
    KokoroMelDecoderConfig,
)
from vchub.models.weights import save_weights
from vchub.nn.devices import autocast_if_fast
from vchub.nn.optimizers import create_muon_optimizers
from vchub.text.g2p import phonemize_text

LANGUAGES = [*DEFAULT_VOICES, "en", "en"]  # English is three times as likely as each other one.
COMMA_PROBABILITY = 0.08
SPEED_RANGE = (0.7, 1.15)
FRAMES_PER_MINUTE = 60 * SAMPLE_RATE // HOP_LENGTH

BATCH_SIZE = 12
CROP_FRAMES = 64
LEARNING_RATE = 4e-3
WARMUP_STEPS = 30
VOICING_LOSS_WEIGHT = 0.2


class TrainingFrames(NamedTuple):
    """The decoder's three inputs and two targets, each with one row per mel frame."""

    features: Tensor
    harmonic_template: Tensor
    acoustic_style: Tensor
    log_mel: Tensor
    voicing: Tensor


def synthesize_sentence(tts: KokoroTts, rng: np.random.Generator) -> TrainingFrames:
    """Run Kokoro on a random sentence, in a random language and at a random speed."""
    language = str(rng.choice(LANGUAGES))
    words = sample_words(language, rng)[-rng.integers(3, 17) :]
    words[-1] += "."
    symbols = " ".join(phonemize_text(join_with_commas(words, COMMA_PROBABILITY, rng), language))
    voice = load_kokoro_voices()[DEFAULT_VOICES[language]]
    inputs = tts.predict_features(symbols, voice, rng.uniform(*SPEED_RANGE))
    waveform = tts.generate_waveform(inputs)
    features, f0_hz, acoustic_style = inputs.to_mel_frames()
    return TrainingFrames(
        features=features,
        harmonic_template=compute_harmonic_template(f0_hz),
        acoustic_style=acoustic_style.expand(len(f0_hz), -1),
        log_mel=compute_log_mel(waveform),
        voicing=(track_f0(waveform) > 0).float(),
    )


def synthesize_dataset(duration_minutes: float) -> TrainingFrames:
    """Concatenate random sentences until they last `duration_minutes`."""
    tts = KokoroTts()
    rng = np.random.default_rng(0)
    sentences = []
    frame_count = 0
    while frame_count < duration_minutes * FRAMES_PER_MINUTE:
        sentences.append(synthesize_sentence(tts, rng))
        frame_count += len(sentences[-1].voicing)
    return TrainingFrames(*(torch.cat(tensors) for tensors in zip(*sentences, strict=True)))


def train_decoder(dataset: TrainingFrames, step_count: int) -> KokoroMelDecoder:
    """Minimize the mel and voicing losses on random crops, with a linearly decaying rate."""
    torch.manual_seed(0)
    decoder = KokoroMelDecoder(KokoroMelDecoderConfig())
    optimizers = create_muon_optimizers(decoder, LEARNING_RATE)
    progress_bar = trange(step_count, mininterval=30)
    for step in progress_bar:
        starts = torch.randint(len(dataset.voicing) - CROP_FRAMES, (BATCH_SIZE, 1))
        batch = TrainingFrames(*(tensor[starts + torch.arange(CROP_FRAMES)] for tensor in dataset))
        with autocast_if_fast(starts.device):
            predicted_mel, voicing_logits = decoder(
                batch.features, batch.harmonic_template, batch.acoustic_style[:, CROP_FRAMES // 2]
            )
        mel_loss = compute_mel_loss(predicted_mel, batch.log_mel)
        voicing_loss = F.binary_cross_entropy_with_logits(voicing_logits, batch.voicing)
        (mel_loss + VOICING_LOSS_WEIGHT * voicing_loss).backward()
        learning_rate = LEARNING_RATE * min((step + 1) / WARMUP_STEPS, 1 - step / step_count)
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = learning_rate
            optimizer.step()
            optimizer.zero_grad()
        progress_bar.set_postfix(loss=mel_loss.item(), refresh=False)
    return decoder


def main() -> None:
    """Write the decoder's `model.safetensors`."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--minutes", type=float, default=10, help="duration of the training speech")
    parser.add_argument("--steps", type=int, default=2500)
    arguments = parser.parse_args()
    decoder = train_decoder(synthesize_dataset(arguments.minutes), arguments.steps)
    save_weights(arguments.output, MEL_DECODER_NAME, decoder, asdict(KokoroMelDecoderConfig()))


if __name__ == "__main__":
    main()
