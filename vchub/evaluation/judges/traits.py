"""Voice traits: four acoustic measurements, and linear classifiers on a speaker embedding."""

import json
from typing import override

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

from vchub.dsp.constants import SAMPLE_RATE
from vchub.evaluation.judges.base import Judge, Prediction, resolve_weights_path
from vchub.evaluation.judges.clip import Clip
from vchub.evaluation.judges.pinning import resolve_model_path
from vchub.evaluation.judges.pitch import PitchJudge
from vchub.evaluation.judges.registry import RESEMBLYZER_MODEL, SWIFT_F0_MODEL
from vchub.evaluation.judges.resemblyzer import ResemblyzerJudge
from vchub.nn.checkpoints import read_tensors

FFT_SIZE = 1024
MIN_VOICED_FRAMES = 5
FRAMES_PER_BLOCK = 2000
REFERENCE_F0_HZ = 100  # F0 is measured in semitones above this.
# Brightness is the power between 1 and 5 kHz over that between 47 Hz and 1 kHz.
LOW_BAND_BINS = slice(3, FFT_SIZE * 1000 // SAMPLE_RATE)
HIGH_BAND_BINS = slice(LOW_BAND_BINS.stop, FFT_SIZE * 5000 // SAMPLE_RATE)
PITCH_QUEFRENCIES = slice(32, FFT_SIZE // 4)  # The periods of 500 to 62.5 Hz, in samples.


class TraitFeatureExtractor:
    """The features that need no training. The classifiers' training recipe also uses them."""

    def __init__(self, device: torch.device) -> None:
        self.pitch_tracker = PitchJudge(resolve_model_path(SWIFT_F0_MODEL), device, torch.float32)
        self.speaker_encoder = ResemblyzerJudge(
            resolve_model_path(RESEMBLYZER_MODEL), device, torch.float32
        )

    def extract_features(self, clip: Clip) -> tuple[list[float], dict[str, float]]:
        """Return the speaker embedding and the measured traits, which an unvoiced clip lacks.

        The traits are `pitch` (median F0) and `melody` (F0 range) in semitones, and `brightness`
        and `breath` (negative cepstral peak prominence) in dB.
        """
        embedding = self.speaker_encoder.observe(clip)["embedding"]
        f0_hz = np.array(self.pitch_tracker.observe(clip)["hz"])
        voiced_indices = np.flatnonzero(f0_hz)
        if len(voiced_indices) < MIN_VOICED_FRAMES:
            return embedding, {}
        f0_semitones = 12 * np.log2(f0_hz[voiced_indices] / REFERENCE_F0_HZ)
        low_f0, median_f0, high_f0 = np.percentile(f0_semitones, [10, 50, 90])

        frame_centers = ((voiced_indices + 0.5) * len(clip.wave) / len(f0_hz)).astype(int)
        frames = sliding_window_view(np.pad(clip.wave.numpy(), FFT_SIZE // 2), FFT_SIZE)
        blocks = np.array_split(frame_centers, len(frame_centers) // FRAMES_PER_BLOCK + 1)
        brightness_db, prominence_db = np.hstack(
            [_measure_frames(frames[centers]) for centers in blocks]
        )
        return embedding, {
            "pitch": median_f0,
            "melody": high_f0 - low_f0,
            "brightness": np.median(brightness_db),
            "breath": -np.mean(prominence_db),
        }


class TraitsJudge(Judge):
    """Predicts `traits` and the speaker `embedding`, and reports the classifiers' `accuracy`.

    Each trait is in units of its standard deviation among real speakers of one sex.
    """

    def __init__(self, model: str, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__(model, device, dtype)
        self.feature_extractor = TraitFeatureExtractor(device)
        self.classifiers, metadata = read_tensors(resolve_weights_path(model, "model.safetensors"))
        self.accuracy_by_trait = json.loads(metadata["accuracy"])
        self.std_by_trait = json.loads(metadata["spreads"])

    @override
    def observe(self, clip: Clip) -> Prediction:
        embedding, traits = self.feature_extractor.extract_features(clip)
        inputs = torch.tensor([*embedding, 1])  # Each classifier's last weight is its bias.
        traits |= {trait: float(weights @ inputs) for trait, weights in self.classifiers.items()}
        standardized_traits = {
            trait: round(float(value) / self.std_by_trait[trait], 4)
            for trait, value in traits.items()
        }
        return {
            "traits": standardized_traits,
            "accuracy": self.accuracy_by_trait,
            "embedding": embedding,
        }


def _measure_frames(frames: np.ndarray) -> np.ndarray:
    """Return (2, frames) in dB: the brightness and the cepstral peak prominence of each frame."""
    power = np.abs(np.fft.rfft(frames * np.hanning(FFT_SIZE))) ** 2 + 1e-12
    brightness_db = 10 * np.log10(power[:, HIGH_BAND_BINS].sum(1) / power[:, LOW_BAND_BINS].sum(1))
    cepstrum_db = 20 * np.log10(np.abs(np.fft.irfft(np.log(power)))[:, PITCH_QUEFRENCIES] + 1e-9)
    return np.stack([brightness_db, cepstrum_db.max(1) - np.median(cepstrum_db, 1)])
