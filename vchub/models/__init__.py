"""Networks that systems share, the vocoder, and the files that hold trained weights."""
