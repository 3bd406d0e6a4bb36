"""The usable bandwidth of a recording, and a low-pass filter that removes what lies above it.

Waveforms are at `OUTPUT_SAMPLE_RATE`. A recording's own sample rate only bounds its bandwidth,
because files are often upsampled, or low-passed by a lossy codec.
"""

import torch
from torch import Tensor

from vchub.dsp.constants import OUTPUT_HOP_LENGTH, OUTPUT_SAMPLE_RATE, SAMPLE_RATE
from vchub.dsp.mel import MIN_POWER, compute_power

BIN_HZ = OUTPUT_SAMPLE_RATE // OUTPUT_HOP_LENGTH
KAISER_BETA = 12  # Its side lobes are 90 dB down, so that they cannot be mistaken for content.
ANCHOR_BINS = slice(5000 // BIN_HZ, 7000 // BIN_HZ)  # Within the passband of a 16 kHz recording.
MIN_LEVEL_TO_ANCHOR_DB = -22
MIN_LEVEL_TO_PEAK_DB = -70  # This applies where the cutoff is below `ANCHOR_BINS`.
MAIN_LOBE_BINS = 3  # The window spreads content this far above the true cutoff.
# A short resampling filter, such as that of FFmpeg's Opus decoder, mirrors a 16 kHz recording's top
# band to above 8 kHz. Content that ends below MAX_IMAGE_HZ is taken to be such an image.
MAX_IMAGE_HZ = 9600
WIDEBAND_HZ = 7500
TRANSITION_HZ = 300
# Detection of the spectral images that linear interpolation and sample repetition leave.
IMAGE_SOURCE_RATES = (8000, 11_025, 12_000, 16_000)
IMAGE_BIN_HZ = 25  # This divides each of those rates.
IMAGE_TEST_BAND_HZ = (8300, 10_500)
MIN_IMAGE_TEST_SAMPLES = OUTPUT_SAMPLE_RATE // 4  # With fewer, chance can reach the threshold.
MIN_IMAGE_CORRELATION = 0.14  # Full-band speech measures up to 0.07, and images over 0.2.


def estimate_bandwidth_hz(waveform: Tensor) -> int:
    """Return the frequency above which the mean spectrum of (samples,) holds no content."""
    level_db = 10 * _compute_power_spectrogram(waveform, BIN_HZ).mean(0).log10()
    threshold_db = torch.maximum(
        level_db[ANCHOR_BINS].median() + MIN_LEVEL_TO_ANCHOR_DB,
        level_db.max() + MIN_LEVEL_TO_PEAK_DB,
    )
    highest_bin = int((level_db >= threshold_db).nonzero().max())
    bandwidth_hz = max(0, highest_bin - MAIN_LOBE_BINS) * BIN_HZ
    if source_rate := detect_image_source_rate(waveform):
        return min(bandwidth_hz, WIDEBAND_HZ * source_rate // SAMPLE_RATE)
    return bandwidth_hz if bandwidth_hz >= MAX_IMAGE_HZ else min(bandwidth_hz, WIDEBAND_HZ)


def detect_image_source_rate(waveform: Tensor) -> int | None:
    """Return the rate that (samples,) was upsampled from, if its high band is a spectral image.

    Each bin of an image is a scaled copy of its alias below the source's Nyquist frequency.
    Differencing the log spectrogram along both axes removes the interpolator's response and the
    spectral envelope, so that only such copies correlate.
    """
    if len(waveform) < MIN_IMAGE_TEST_SAMPLES:
        return None
    power = _compute_power_spectrogram(waveform, IMAGE_BIN_HZ)
    log_deltas = (power + MIN_POWER).log().diff(dim=0)
    frequencies_hz = torch.arange(*IMAGE_TEST_BAND_HZ, IMAGE_BIN_HZ, device=waveform.device)
    for source_rate in IMAGE_SOURCE_RATES:
        aliases_hz = torch.minimum(frequencies_hz % source_rate, -frequencies_hz % source_rate)
        image, baseband = (
            log_deltas[:, band_hz // IMAGE_BIN_HZ].diff(dim=1).flatten()
            for band_hz in (frequencies_hz, aliases_hz)
        )
        if torch.cosine_similarity(image, baseband, dim=0) > MIN_IMAGE_CORRELATION:
            return source_rate
    return None


def limit_bandwidth(waveform: Tensor, bandwidth_hz: Tensor) -> Tensor:
    """Low-pass each row of (batch, samples), to a gain of 0 at its `bandwidth_hz`, (batch,).

    The filter is circular, so it mixes a few milliseconds at the two ends of a row.
    """
    sample_count = waveform.shape[-1]
    bin_hz = torch.fft.rfftfreq(sample_count, 1 / OUTPUT_SAMPLE_RATE, device=waveform.device)
    gains = ((bandwidth_hz[:, None] - bin_hz) / TRANSITION_HZ).clamp(0, 1)
    return torch.fft.irfft(torch.fft.rfft(waveform) * gains, sample_count)


def _compute_power_spectrogram(waveform: Tensor, bin_hz: int) -> Tensor:
    """Return the power at each output hop, (frames, bins), at a bin spacing of `bin_hz`."""
    frame_length = OUTPUT_SAMPLE_RATE // bin_hz
    frames = waveform.unfold(0, frame_length, OUTPUT_HOP_LENGTH)
    window = torch.kaiser_window(
        frame_length, periodic=True, beta=KAISER_BETA, device=waveform.device
    )
    return compute_power(torch.fft.rfft(frames * window))
