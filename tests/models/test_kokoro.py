"""The phone alignment that the Kokoro wrapper reports."""

import numpy as np

from vchub.dsp.constants import CONTENT_HOP_LENGTH
from vchub.dsp.f0_tracking import track_f0
from vchub.models.kokoro import KokoroTts, load_kokoro_voices
from vchub.text.g2p import phonemize_text


def test_phone_durations_align_with_the_waveform():
    phonemes = next(phonemize_text("See, a fish sat down.", "en"))
    waveform, timed_phones = KokoroTts().synthesize(phonemes, load_kokoro_voices()["af_heart"])
    symbols, frame_counts = zip(*timed_phones, strict=True)
    frame_symbols = np.repeat(symbols, frame_counts)
    is_voiced = track_f0(waveform).numpy()[1::2] > 0
    assert len(waveform) == CONTENT_HOP_LENGTH * len(frame_symbols)
    assert is_voiced[np.isin(frame_symbols, ["i", "æ"])].mean() > 0.8
    assert is_voiced[np.isin(frame_symbols, ["s", "ʃ"])].mean() < 0.25
