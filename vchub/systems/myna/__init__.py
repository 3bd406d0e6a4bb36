"""Myna, the default zero-shot converter: kernel regression, a decoder, and speaker adaptation."""
