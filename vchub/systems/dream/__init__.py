"""Compact re-implementations of DreamVG and DreamVC (Hai et al., Interspeech 2024)."""
