"""Blind listening tests: design, stimuli, sessions, screening, statistics and reports."""
