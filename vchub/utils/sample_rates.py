"""The range of sample rates that vchub reads and writes, in Hz. Importing it loads no NumPy."""

MIN_SAMPLE_RATE = 8_000
MAX_SAMPLE_RATE = 384_000
