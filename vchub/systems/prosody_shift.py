"""The `prosody-shift` baseline: one global change of F0, F0 range, duration and gain."""

import json
from pathlib import Path
from typing import NamedTuple, override

import torch
from torch import Tensor

from vchub.audio import Audio
from vchub.dsp.constants import MEL_BANDS
from vchub.dsp.envelope import shift_pitch
from vchub.dsp.f0_transform import F0Stats, transform_f0
from vchub.dsp.loudness import compute_frame_power, detect_active_frames
from vchub.dsp.mel import compute_log_mel
from vchub.dsp.retiming import compute_source_positions, interpolate_f0
from vchub.errors import VchubError
from vchub.models.resynthesis import analyze_audio, create_loudness_target, resynthesize_audio
from vchub.systems.converter import Options
from vchub.systems.emotion import EmotionConverter
from vchub.utils.progress import ProgressCallback, scale_progress

OFFSETS_PATH = Path(__file__).with_suffix(".json")  # Written by recipes/prosody_shift.py.
# Spectral tilt is the mean log-mel of the middle bands minus that of the low bands.
TILT_LOW_BANDS = slice(MEL_BANDS // 8)
TILT_MIDDLE_BANDS = slice(MEL_BANDS // 3, 2 * MEL_BANDS // 3)


class ProsodyOffsets(NamedTuple):
    """The prosody of an emotion, relative to a neutral utterance of the same speaker and text."""

    f0_octaves: float
    log2_f0_range_ratio: float
    log2_duration_ratio: float
    gain_db: float


class ProsodyShiftConverter(EmotionConverter[ProsodyOffsets]):
    """An emotion converter that applies the median prosody offsets of an acted corpus.

    For an emotion reference clip, a linear regression predicts the offsets.
    """

    def __init__(self, weights: str, device: torch.device) -> None:
        super().__init__(weights, device)
        parameters = json.loads(OFFSETS_PATH.read_bytes())
        self.offsets_by_emotion = {
            label: ProsodyOffsets(**offsets) for label, offsets in parameters["emotions"].items()
        }
        self.regression_weights = torch.tensor(parameters["regression_weights"])
        self.emotions = tuple(self.offsets_by_emotion)

    @override
    def prepare_emotion(self, emotion: str | Audio, progress: ProgressCallback) -> ProsodyOffsets:
        if isinstance(emotion, str):
            return self.offsets_by_emotion[emotion]
        features = extract_regression_features(*analyze_audio(emotion, self.device, progress))
        if features is None:
            raise VchubError(
                f"Cannot use {emotion.name} as the emotion: prosody-shift detects no pitch in it."
            )
        offsets = torch.tensor(features) @ self.regression_weights
        # A child's F0 would predict an extreme emotion, so clamp to the labeled emotions' range.
        labeled_offsets = torch.tensor(list(self.offsets_by_emotion.values()))
        min_offsets, max_offsets = labeled_offsets.aminmax(dim=0)
        return ProsodyOffsets(*offsets.clamp(min_offsets, max_offsets).tolist())

    @override
    def convert_emotion(
        self,
        source: Audio,
        prepared_emotion: ProsodyOffsets,
        options: Options,
        progress: ProgressCallback,
    ) -> Audio:
        offsets = ProsodyOffsets(*(options["strength"] * offset for offset in prepared_emotion))
        waveform, source_f0_hz = analyze_audio(
            source, self.device, scale_progress(progress, 0, 0.15)
        )
        duration_ratio = 2 ** (options["pace"] * offsets.log2_duration_ratio)
        source_positions = compute_source_positions(torch.full_like(source_f0_hz, duration_ratio))
        target_f0_hz = interpolate_f0(_apply_f0_offsets(source_f0_hz, offsets), source_positions)
        mel = shift_pitch(
            waveform,
            source_f0_hz,
            target_f0_hz,
            source_positions,
            scale_progress(progress, 0.15, 0.35),
        )
        return resynthesize_audio(
            mel,
            target_f0_hz,
            create_loudness_target(source, source_positions, offsets.gain_db),
            int(options["seed"]),
            scale_progress(progress, 0.35, 1),
        )


def extract_regression_features(waveform: Tensor, f0_hz: Tensor) -> list[float] | None:
    """Return the inputs of the regression that predicts a clip's `ProsodyOffsets`.

    They are a constant 1 for the intercept, the median and the range of log2 F0, the spectral tilt
    and the voiced fraction of the active frames. The result is None if the clip has no F0.
    """
    f0_stats = F0Stats.from_f0(f0_hz)
    if f0_stats is None:
        return None
    is_active = detect_active_frames(compute_frame_power(waveform))
    mean_spectrum = compute_log_mel(waveform)[is_active].mean(0)
    tilt = mean_spectrum[TILT_MIDDLE_BANDS].mean() - mean_spectrum[TILT_LOW_BANDS].mean()
    voiced_fraction = (f0_hz[is_active] > 0).float().mean()
    return [1, f0_stats.median, f0_stats.percentile_range, float(tilt), float(voiced_fraction)]


def _apply_f0_offsets(f0_hz: Tensor, offsets: ProsodyOffsets) -> Tensor:
    source_stats = F0Stats.from_f0(f0_hz)
    target_stats = None
    if source_stats is not None:
        target_range = source_stats.percentile_range * 2**offsets.log2_f0_range_ratio
        target_stats = F0Stats(source_stats.median, target_range)
    return transform_f0(f0_hz, source_stats, target_stats, 12 * offsets.f0_octaves)
