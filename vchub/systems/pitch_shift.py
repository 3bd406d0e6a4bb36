"""The `pitch-shift` baseline: F0 and formant shifting, with no trained model."""

from typing import override

import torch

from vchub.audio import Audio
from vchub.dsp.constants import SAMPLE_RATE
from vchub.dsp.envelope import shift_pitch
from vchub.dsp.f0_transform import F0Stats, convert_f0
from vchub.models.resynthesis import analyze_audio, resynthesize_audio
from vchub.systems.converter import Converter, Options
from vchub.utils.progress import ProgressCallback, scale_progress

# Female F0 is about an octave above male F0, and female formants are about one sixth higher.
FORMANT_OCTAVES_PER_F0_OCTAVE = 0.2


class PitchShiftConverter(Converter[F0Stats | None]):
    """A converter that resynthesizes the source's spectral envelope at the reference's F0."""

    rate = SAMPLE_RATE
    predicts_high_band = True

    @override
    def prepare(
        self, reference: Audio, options: Options, progress: ProgressCallback
    ) -> F0Stats | None:
        _, f0_hz = analyze_audio(reference, self.device, progress)
        return F0Stats.from_f0(f0_hz)

    @override
    def convert(
        self, source: Audio, voice: F0Stats | None, options: Options, progress: ProgressCallback
    ) -> Audio:
        waveform, source_f0_hz = analyze_audio(
            source, self.device, scale_progress(progress, 0, 0.15)
        )
        target_f0_hz = convert_f0(source_f0_hz, voice, options["semitones"])
        source_stats = F0Stats.from_f0(source_f0_hz)
        formant_ratio = 1.0
        if voice is not None and source_stats is not None:
            shift_octaves = voice.median - source_stats.median
            formant_ratio = 2 ** (FORMANT_OCTAVES_PER_F0_OCTAVE * shift_octaves)

        source_positions = torch.arange(
            len(source_f0_hz), dtype=source_f0_hz.dtype, device=source_f0_hz.device
        )
        mel = shift_pitch(
            waveform,
            source_f0_hz,
            target_f0_hz,
            source_positions,
            scale_progress(progress, 0.15, 0.35),
            formant_ratio,
        )
        return resynthesize_audio(
            mel, target_f0_hz, source, int(options["seed"]), scale_progress(progress, 0.35, 1)
        )
