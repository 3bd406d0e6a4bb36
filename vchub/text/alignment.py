"""Phone alignment of synthesized speech, and time warping from spoken to sung durations."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from vchub.dsp.loudness import compute_frame_power
from vchub.dsp.prosody import compute_perceived_level
from vchub.text.g2p import MODIFIER_MARKS, PUNCTUATION, VOWELS, ZERO_DURATION_SYMBOLS, TimedPhone

MEL_FRAMES_PER_FRAME = 2  # A phone's frame is 20 ms, and a mel frame 10 ms.
MAX_EDGE_SILENCE_FRAMES = 12
MAX_SILENT_POWER = 1e-5  # 25 dB below speech at the normalized level.
DECAY_FRAMES = 2  # A phone before a pause keeps this many, from its last active frame.
# The steady state of a vowel, as fractions of its duration. It has the least coarticulation.
STEADY_STATE_FRACTIONS = (0.35, 0.55)
VOWEL_MEL_BANDS = 64  # To about 1.7 kHz.
MIN_NOTE_FRAMES = 5
# In natural logarithms of magnitude.
LOG_GAIN_RANGE = (-1, 1.5)
MAX_VOWEL_LEVEL_DROP = 0.8


def refine_alignment(
    waveform: Tensor, symbols: str, end_frames: np.ndarray
) -> tuple[slice, list[TimedPhone]]:
    """Correct a synthesizer's phone boundaries by the signal's energy, and trim long silences.

    Args:
        waveform: The synthesized speech at 16 kHz, shaped (samples,), in whole frames of 20 ms.
        symbols: Its symbols, with a `PAUSE` at each end.
        end_frames: The synthesizer's end of each symbol, in frames of 20 ms.

    Returns:
        The frames to keep, and the phones whose durations sum to their number.
    """
    frame_power = compute_frame_power(waveform).view(-1, MEL_FRAMES_PER_FRAME).amax(1)
    is_active = (frame_power > MAX_SILENT_POWER).numpy()
    end_frames = end_frames.round().astype(int).clip(0, len(is_active))
    end_frames[-1] = len(is_active)
    # The duration of a modifier mark, or of a space after punctuation, goes to the symbol before.
    for index in range(len(symbols) - 2, 0, -1):
        is_space_in_pause = symbols[index] == " " and symbols[index - 1] in PUNCTUATION
        if symbols[index] in MODIFIER_MARKS or is_space_in_pause:
            end_frames[index - 1] = end_frames[index]
    first_active, last_active = np.flatnonzero(is_active)[[0, -1]]
    end_frames[0] = min(first_active, end_frames[1] - 1)
    for index in range(1, len(symbols)):
        phone_start = end_frames[index - 1]
        if symbols[index] in ZERO_DURATION_SYMBOLS:
            end_frames[index] = phone_start
        elif symbols[index + 1 :].lstrip(ZERO_DURATION_SYMBOLS).startswith(tuple(PUNCTUATION)):
            # The synthesizer assigns the silence of a pause to the phone before it.
            active_offsets = np.flatnonzero(is_active[phone_start : end_frames[index]])
            decay_end = phone_start + DECAY_FRAMES + active_offsets.max(initial=0)
            end_frames[index] = min(end_frames[index], decay_end)
    start = max(0, end_frames[0] - MAX_EDGE_SILENCE_FRAMES)
    stop = min(len(is_active), last_active + 1 + MAX_EDGE_SILENCE_FRAMES)
    frame_counts = np.diff(np.maximum.accumulate(end_frames.clip(start, stop)), prepend=start)
    return slice(start, stop), list(map(TimedPhone, symbols, frame_counts.tolist(), strict=False))


def compute_time_warp(
    spoken_phones: Sequence[TimedPhone], sung_phones: Sequence[TimedPhone], log_mel: Tensor
) -> tuple[Tensor, Tensor]:
    """Map sung durations onto speech piecewise linearly, stretching each vowel's steady state.

    Args:
        spoken_phones: The alignment of `log_mel`.
        sung_phones: The same symbols with their target durations.
        log_mel: The speech, shaped (mel frames, bands).

    Returns:
        For each sung mel frame, its fractional position in `log_mel`, and the log gain that
        equalizes the loudness of the notes.
    """
    levels = compute_perceived_level(log_mel).cpu().numpy()
    low_band_levels = log_mel[:, :VOWEL_MEL_BANDS].logsumexp(1).cpu().numpy()
    knots: list[tuple[float, float]] = [(0, 0)]  # Sung and spoken positions, in mel frames.
    steady_frames = []
    spoken_start = sung_start = 0
    for spoken_phone, sung_phone in zip(spoken_phones, sung_phones, strict=True):
        spoken_length = MEL_FRAMES_PER_FRAME * spoken_phone.frame_count
        sung_length = MEL_FRAMES_PER_FRAME * sung_phone.frame_count
        is_note = sung_phone.symbol in VOWELS and sung_phone.frame_count >= MIN_NOTE_FRAMES
        if is_note and spoken_length:
            onset, steady_start, steady_end = _find_steady_state(
                low_band_levels[spoken_start : spoken_start + spoken_length]
            )
            knots.append((sung_start, spoken_start + onset))
            steady_frames += [int(spoken_start + steady_start), int(spoken_start + steady_end)]
            if sung_length > spoken_length:
                release_length = min(spoken_length - steady_end, sung_length / 3)
                knots.append((sung_start + steady_start - onset, spoken_start + steady_start))
                knots.append((sung_start + sung_length - release_length, spoken_start + steady_end))
        spoken_start += spoken_length
        sung_start += sung_length
        knots.append((sung_start, spoken_start))
    frame_centers = np.arange(sung_start) + 0.5
    positions = (np.interp(frame_centers, *np.array(knots).T) - 0.5).clip(0, len(levels) - 1)
    log_gains = _compute_log_gains(levels, steady_frames or [0], positions)
    return torch.from_numpy(positions).to(log_mel), torch.from_numpy(log_gains).to(log_mel)


def _find_steady_state(levels: np.ndarray) -> tuple[int, float, float]:
    """Return a vowel's onset and the start and end of its steady state, as offsets into `levels`.

    Quiet frames at the edges, from a glottal stop or from the vowel's decay, are excluded.
    """
    is_strong = levels > levels.max() - MAX_VOWEL_LEVEL_DROP
    onset, last_strong = np.flatnonzero(is_strong)[[0, -1]].tolist()
    length = last_strong + 1 - onset
    start_fraction, end_fraction = STEADY_STATE_FRACTIONS
    return onset, onset + start_fraction * length, onset + end_fraction * length


def _compute_log_gains(
    levels: np.ndarray, steady_frames: list[int], positions: np.ndarray
) -> np.ndarray:
    """Return the gain at `positions` that brings the vowels, and no more, to their median level."""
    headroom = np.median(levels[steady_frames]) - levels
    log_gains = np.interp(positions, steady_frames, headroom[steady_frames].clip(*LOG_GAIN_RANGE))
    return np.minimum(log_gains, np.interp(positions, np.arange(len(headroom)), headroom))
