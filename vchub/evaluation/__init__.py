"""Evaluation: cases tables, batch generation, scoring, benchmarks and leaderboards."""
