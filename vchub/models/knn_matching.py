"""Voice conversion by k-nearest-neighbor regression, after kNN-VC (Baas et al., 2023)."""

from typing import NamedTuple

import torch
from torch import Tensor

from vchub.dsp.constants import MEL_BANDS
from vchub.dsp.envelope import add_harmonics, compute_spectral_envelope
from vchub.dsp.mel import compute_log_magnitude, spectrum_to_mel, stft
from vchub.dsp.postfilter import apply_global_variance, compute_envelope_std
from vchub.dsp.prosody import compute_loudness, stack_frame_pairs

DEFAULT_NEIGHBOR_COUNT = 4
PROSODY_WEIGHT = 1.5
CONTEXT_WEIGHT = 0.4
LOUDNESS_CORRECTION_GAIN = 0.75
MAX_LOUDNESS_ERROR = 0.7
GLOBAL_VARIANCE_SCALE = 1.15


class MatchingSet(NamedTuple):
    """A target speaker's frames, at the content frame rate.

    Attributes:
        keys: The features that source frames are matched on, (frames, key_size).
        envelopes: The two log envelopes that each frame spans, (frames, 2 * MEL_BANDS), as float16.
        envelope_std: The speaker's statistics for the global variance postfilter.
    """

    keys: Tensor
    envelopes: Tensor
    envelope_std: Tensor

    @staticmethod
    def from_reference(bottleneck: Tensor, waveform: Tensor, f0_hz: Tensor) -> MatchingSet:
        """Build the set from a reference's bottleneck features, samples and F0."""
        spectrum = stft(waveform)
        log_mel = compute_log_magnitude(spectrum_to_mel(spectrum))
        log_envelope = compute_log_magnitude(compute_spectral_envelope(spectrum, f0_hz))
        return MatchingSet(
            keys=_compute_keys(bottleneck, f0_hz, log_mel),
            envelopes=stack_frame_pairs(log_envelope).half(),
            envelope_std=compute_envelope_std(log_mel),
        )

    def convert(
        self,
        bottleneck: Tensor,
        f0_hz: Tensor,
        source_mel: Tensor,
        harmonic_template: Tensor,
        neighbor_count: int = DEFAULT_NEIGHBOR_COUNT,
    ) -> Tensor:
        """Replace each source frame's envelope by the mean of its nearest neighbors' envelopes.

        Args:
            bottleneck: The source's features, (frames / 2, BOTTLENECK_SIZE).
            f0_hz: (frames,). Only its voicing is used.
            source_mel: (frames, MEL_BANDS). Only its loudness is used.
            harmonic_template: (frames, MEL_BANDS). The neighbors differ in F0, so the output's
                harmonics come from this.
            neighbor_count: The k of kNN.

        Returns:
            A log-mel, (frames, MEL_BANDS).
        """
        queries = _compute_keys(bottleneck, f0_hz, source_mel)
        # These scores rank the keys as their negative Euclidean distance does.
        scores = torch.addmm(-0.5 * self.keys.square().sum(1), queries, self.keys.T)
        indices = scores.topk(min(neighbor_count, len(self.keys)), sorted=False).indices
        envelope = self.envelopes[indices].float().mean(1).view(-1, MEL_BANDS)
        previous_envelope, next_envelope = _get_adjacent_frames(envelope)
        envelope = 0.5 * envelope + 0.25 * (previous_envelope + next_envelope)
        log_mel = add_harmonics(envelope, harmonic_template)
        loudness_error = compute_loudness(source_mel) - compute_loudness(log_mel)
        loudness_error = loudness_error.clamp(-MAX_LOUDNESS_ERROR, MAX_LOUDNESS_ERROR)
        log_mel += LOUDNESS_CORRECTION_GAIN * loudness_error
        return apply_global_variance(log_mel, GLOBAL_VARIANCE_SCALE * self.envelope_std)


def _compute_keys(bottleneck: Tensor, f0_hz: Tensor, log_mel: Tensor) -> Tensor:
    """Append voicing and loudness, which the bottleneck omits, and then both adjacent frames."""
    prosody = stack_frame_pairs(torch.cat([(f0_hz > 0)[:, None], compute_loudness(log_mel)], 1))
    features = torch.cat([bottleneck, PROSODY_WEIGHT * prosody], 1)
    context = [CONTEXT_WEIGHT * frames for frames in _get_adjacent_frames(features)]
    return torch.cat([features, *context], 1)


def _get_adjacent_frames(frames: Tensor) -> tuple[Tensor, Tensor]:
    """Return each frame's predecessor and successor, repeating the frames at both ends."""
    padded = torch.cat([frames[:1], frames, frames[-1:]])
    return padded[:-2], padded[2:]
