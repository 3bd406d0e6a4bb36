"""Batch generation: running one system over a cases table, in this process or in a worker."""
