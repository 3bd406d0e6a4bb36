"""Generic helpers: files, downloads, the model cache, processes, progress, logging and strings."""
