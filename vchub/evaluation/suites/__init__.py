"""Benchmark suites: their definitions, and the cases tables that are built from them."""
