"""A compact re-implementation of Vec-Tok-VC+ (Ma et al., Interspeech 2024)."""
