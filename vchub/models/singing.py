"""Content features for singing, adapted for networks that were trained only on speech.

`vchub.dsp.postfilter` has the corresponding corrections of the output.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from vchub.dsp.constants import HOP_LENGTH, MEL_BANDS
from vchub.dsp.harmonics import compute_harmonic_template
from vchub.dsp.mel import compute_log_mel
from vchub.models.content_encoder import ContentStats
from vchub.models.vocoder import vocode_for_analysis

MAX_INTELLIGIBLE_F0_HZ = 600
LOWERED_F0_HZ = 200
RESYNTHESIS_MARGIN_FRAMES = 10
SONG_STATS_WEIGHT = 0.5

SMOOTHING_RADIUS_FRAMES = 10
SMOOTHING_TIME_STD_FRAMES = 4
SMOOTHING_SPECTRAL_STD = 0.3  # About 2.6 dB in each broad band.
BROAD_BAND_EDGES = (46, 80, 105)


def lower_high_notes(waveform: Tensor, f0_hz: Tensor) -> Tensor:
    """Resynthesize the notes above `MAX_INTELLIGIBLE_F0_HZ` at a speaking F0.

    The content encoder would mistake their sparse harmonics for a fricative.
    """
    is_high = f0_hz > MAX_INTELLIGIBLE_F0_HZ
    if not is_high.any():
        return waveform
    lowered_f0_hz = torch.full_like(f0_hz, LOWERED_F0_HZ)
    log_mel = _interpolate_envelope(waveform, f0_hz) + compute_harmonic_template(lowered_f0_hz)
    # Vocoding only around the high frames keeps one high note from costing a whole segment's time.
    margin = RESYNTHESIS_MARGIN_FRAMES
    region_mask = F.max_pool1d(is_high.float()[None], 2 * margin + 1, 1, margin)[0]
    resynthesized = waveform.clone()
    for start, stop in F.pad(region_mask, (1, 1)).diff().nonzero().view(-1, 2).tolist():
        samples = vocode_for_analysis(log_mel[start:stop], lowered_f0_hz[start:stop])
        resynthesized[start * HOP_LENGTH : stop * HOP_LENGTH] = samples
    sample_mask = is_high.float().repeat_interleave(HOP_LENGTH)
    mix_weights = F.avg_pool1d(sample_mask[None], HOP_LENGTH + 1, 1, HOP_LENGTH // 2)[0]
    return waveform.lerp(resynthesized, mix_weights)


def _interpolate_envelope(waveform: Tensor, f0_hz: Tensor) -> Tensor:
    """Estimate the log envelope between the harmonics, the only bands where it is observed."""
    template = compute_harmonic_template(f0_hz)
    harmonic_weights = (4 * template).softmax(1)
    bands = torch.arange(MEL_BANDS, device=f0_hz.device)
    kernel = (-(bands - bands[:, None]).abs() / 4).exp()
    weighted_envelope = harmonic_weights * (compute_log_mel(waveform) - template)
    return weighted_envelope @ kernel / (harmonic_weights @ kernel)


def renormalize_content(
    content: Tensor, song_stats: ContentStats, prior: ContentStats | None
) -> Tensor:
    """Replace the normalization of `content` by one between `song_stats` and `prior`.

    A song's mean may be that of its only vowel, which normalization would then remove.
    """
    blended_stats = (prior or song_stats).interpolate(song_stats, SONG_STATS_WEIGHT)
    return blended_stats.normalize(content * song_stats.std + song_stats.mean)


def smooth_sustained_content(content: Tensor, f0_hz: Tensor, log_mel: Tensor) -> Tensor:
    """Apply a bilateral filter: average each voiced frame with spectrally similar neighbors.

    The features of a sustained vowel fluctuate, and a converter would render that as articulation.

    Args:
        content: (frames, CONTENT_SIZE).
        f0_hz: (2 * frames,).
        log_mel: (2 * frames, MEL_BANDS).
    """
    band_groups = (2 * log_mel).exp().tensor_split(BROAD_BAND_EDGES, 1)
    band_power = torch.stack([group.mean(1) for group in band_groups])
    band_levels = 0.5 * F.avg_pool1d(band_power + 0.01 * band_power.sum(0), 2).log()
    is_voiced = (f0_hz > 0).view(-1, 2).all(1)
    indices = torch.arange(len(content), device=f0_hz.device)
    weighted_sum = content.clone()
    weight_sum = torch.ones_like(indices).float()
    for offset in range(-SMOOTHING_RADIUS_FRAMES, SMOOTHING_RADIUS_FRAMES + 1):
        if offset == 0:
            continue
        neighbors = (indices + offset).clamp(0, len(indices) - 1)
        level_errors = (band_levels - band_levels[:, neighbors]).square().mean(0)
        spectral_distance = level_errors / SMOOTHING_SPECTRAL_STD**2
        time_distance = (offset / SMOOTHING_TIME_STD_FRAMES) ** 2
        weights = (-(spectral_distance + time_distance) / 2).exp()
        weights = weights * (is_voiced & is_voiced[neighbors])
        weighted_sum += weights[:, None] * content[neighbors]
        weight_sum += weights
    return weighted_sum / weight_sum[:, None]
