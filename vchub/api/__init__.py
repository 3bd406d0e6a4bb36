"""The library functions that convert, stream, synthesize and train, and what they share."""
