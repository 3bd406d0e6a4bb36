"""A compact re-implementation of DualVC 2 (Ning et al., ICASSP 2024)."""
