"""Emotion labels: their aliases, and how a label is distinguished from a clip's path."""

import os
from collections.abc import Sequence

from vchub.audio.recording import AUDIO_SUFFIXES
from vchub.errors import VchubError

# The spellings that corpora, classifiers and users have for each canonical label.
ALIASES_BY_LABEL = {
    "angry": ("ang", "anger"),
    "happy": ("hap", "happiness", "joy", "joyful"),
    "neutral": ("neu",),
    "sad": ("sadness",),
    "fearful": ("fea", "fear"),
    "disgusted": ("dis", "disgust"),
    "surprised": ("sur", "surprise"),
}
LABELS_BY_ALIAS = {alias: label for label, aliases in ALIASES_BY_LABEL.items() for alias in aliases}


def normalize_emotion_label(label: str) -> str:
    """Return the canonical form of `label`. An unknown label is only converted to lower case."""
    return LABELS_BY_ALIAS.get(label.lower(), label.lower())


def has_audio_suffix(text: str) -> bool:
    """Return whether `text` ends in an audio file's suffix, and so is a path and not a label."""
    return os.path.splitext(text)[1].lower() in AUDIO_SUFFIXES


def resolve_emotion_label(label: str, valid_labels: Sequence[str]) -> str:
    """Return the spelling of `label` in `valid_labels`, or `label` itself if that is empty.

    Raises:
        VchubError: If `label` matches none of `valid_labels`.
    """
    if not valid_labels:
        return label
    for valid_label in valid_labels:
        if normalize_emotion_label(valid_label) == normalize_emotion_label(label):
            return valid_label
    raise VchubError(
        f"There is no emotion {label!r}; choose from {', '.join(valid_labels)}, or give a clip."
    )
