"""A compact re-implementation of ZSDEVC (Chou et al., Interspeech 2025)."""
