"""Phone features, and the length regulation that expands them to frames."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from vchub.text.g2p import MODIFIER_MARKS, SYMBOLS, VOWELS, ZERO_DURATION_SYMBOLS, TimedPhone

# A phone's features are a flag for each mark, then a one-hot symbol with spare entries.
SYMBOL_OFFSET = len(ZERO_DURATION_SYMBOLS)
PHONE_FEATURE_SIZE = SYMBOL_OFFSET + 128
EDGE_FRAMES = 8  # Frames further from a phone's boundary share one position code.
POSITION_FEATURE_SIZE = 2 * EDGE_FRAMES + 2
MAX_ENCODED_DURATION = 16
MEAN_LOG_DURATION = 1.2


class PhoneSequence(NamedTuple):
    """Multi-hot (phones, PHONE_FEATURE_SIZE) features, and durations in content frames."""

    features: Tensor
    durations: Tensor

    @classmethod
    def from_phones(cls, phones: Iterable[TimedPhone]) -> PhoneSequence:
        """Encode `phones`, merging each zero-duration mark into a neighboring phone.

        A modifier, such as a length mark, joins the preceding phone. Any other mark, such as
        stress, joins the following one.
        """
        active_features: list[list[int]] = []
        durations = []
        pending_marks: list[int] = []
        for symbol, frame_count in phones:
            if symbol not in ZERO_DURATION_SYMBOLS:
                active_features.append([SYMBOL_OFFSET + SYMBOLS.index(symbol), *pending_marks])
                durations.append(frame_count)
                pending_marks = []
            elif symbol in MODIFIER_MARKS and active_features:
                active_features[-1].append(ZERO_DURATION_SYMBOLS.index(symbol))
            else:
                pending_marks.append(ZERO_DURATION_SYMBOLS.index(symbol))
        rows = [row for row, indices in enumerate(active_features) for _ in indices]
        columns = [index for indices in active_features for index in indices]
        features = torch.zeros(len(active_features), PHONE_FEATURE_SIZE, dtype=torch.bool)
        features[rows, columns] = True
        return cls(features, torch.tensor(durations))

    @property
    def vowel_mask(self) -> Tensor:
        """Whether each phone is a vowel."""
        return self.features[:, [SYMBOL_OFFSET + SYMBOLS.index(vowel) for vowel in VOWELS]].any(1)


def expand_durations(durations: Tensor) -> tuple[Tensor, Tensor]:
    """Return each frame's phone index, and its (frames, POSITION_FEATURE_SIZE) position features.

    The features are the one-hot distances from the phone's start and end, the relative position
    within it, and its log duration.
    """
    phone_indices = torch.repeat_interleave(durations)
    phone_starts = durations.cumsum(0) - durations
    frame_indices = torch.arange(len(phone_indices), device=durations.device)
    frames_from_start = frame_indices - phone_starts[phone_indices]
    phone_durations = durations[phone_indices]
    frames_to_end = phone_durations - 1 - frames_from_start
    relative_position = 2 * (frames_from_start + 0.5) / phone_durations - 1
    log_duration = phone_durations.clamp_max(MAX_ENCODED_DURATION).log() - MEAN_LOG_DURATION
    position_features = [
        F.one_hot(frames_from_start.clamp_max(EDGE_FRAMES - 1), EDGE_FRAMES),
        F.one_hot(frames_to_end.clamp_max(EDGE_FRAMES - 1), EDGE_FRAMES),
        torch.stack([relative_position, log_duration], 1),
    ]
    return phone_indices, torch.cat(position_features, 1)
