"""Judges: models that map one clip to a prediction, such as a transcript or a speaker embedding.

Each judge that needs a heavy library has its own module, which is imported only when the judge is
loaded. The default judges therefore do not import transformers or SpeechBrain.
"""
