"""The sample rate, frame rates and ranges of the shared acoustic path.

Weights and feature caches depend on these values: change `FRONT_END` in `vchub.models.weights`
together with any of them. This module imports nothing, so it can be read without loading torch.
"""

SAMPLE_RATE = 16_000  # Of all analysis, and of the judges.
HOP_LENGTH = SAMPLE_RATE // 100  # 10 ms, the period of mel and F0 frames.
WINDOW_LENGTH = 4 * HOP_LENGTH  # 40 ms.
FFT_SIZE = 768
MEL_BANDS = 128

OUTPUT_SAMPLE_RATE = 24_000  # Of the vocoder's output.
OUTPUT_HOP_LENGTH = HOP_LENGTH * OUTPUT_SAMPLE_RATE // SAMPLE_RATE

CONTENT_HOP_LENGTH = 2 * HOP_LENGTH  # 20 ms: one content frame spans two mel frames.
WHISPER_MAX_SAMPLES = 30 * SAMPLE_RATE

MIN_MEL_MAGNITUDE = 1e-5
# Natural logarithms of mel magnitudes, for speech that `normalize_rms` has scaled.
INAUDIBLE_LOG_MEL = -10.5
TYPICAL_LOG_MEL = -6.0
LOG_MEL_SCALE = 1.5  # A centered log-mel divided by this is a network input of about unit scale.

# The range of F0 that can be synthesized. The tracker searches a narrower one.
MIN_F0_HZ = 40
MAX_F0_HZ = 1100
