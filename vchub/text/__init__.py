"""The text front end: normalization, G2P, syllabification and the planning of sung phrases."""
