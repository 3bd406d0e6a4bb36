"""Clip validation, and the segmentation of long clips for recognizers."""

import numpy as np
import pytest

from tests.helpers.audio import SOURCE_PATH, load_waveform, make_noise
from tests.helpers.judges import SAMPLE_TRANSCRIPTS
from vchub import Audio, score_clip
from vchub.dsp.constants import SAMPLE_RATE
from vchub.errors import ErrorCode, UnusableAudioError
from vchub.evaluation.judges.clip import get_failure_status, read_clip


@pytest.mark.parametrize(
    ("audio", "expected"),
    [(make_noise(0.1), "too-short"), (make_noise(1, level=0), "silent")],
    ids=["too-short", "silent"],
)
def test_unusable_clip_gets_its_status(tmp_path, audio, expected):
    with pytest.raises(UnusableAudioError) as raised:
        read_clip(audio.save(tmp_path / "clip.wav"))
    assert get_failure_status(raised.value) == expected


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        (ErrorCode.EMPTY, "empty"),
        (ErrorCode.NON_FINITE, "nan"),
        (ErrorCode.TOO_LONG, "too-long"),
        (ErrorCode.UNREADABLE, "unreadable"),
    ],
)
def test_status_depends_on_error_code_not_message(code, expected):
    error = UnusableAudioError("it is silent", reason="it is silent", code=code)
    assert get_failure_status(error) == expected


def test_long_clip_is_transcribed_whole_without_words_in_its_pauses():
    sentences = [load_waveform(path).numpy() for path in SAMPLE_TRANSCRIPTS]
    pause = make_noise(40, 0.002).samples
    samples = np.concatenate([*sentences, *sentences, pause, sentences[0], pause])
    transcripts = list(SAMPLE_TRANSCRIPTS.values())
    text = " ".join([*transcripts, *transcripts, SAMPLE_TRANSCRIPTS[SOURCE_PATH]])
    scores = score_clip(
        Audio(samples, SAMPLE_RATE), text=text, language="en", metrics="wer,wer_ctc"
    )
    assert scores["wer"] < 0.03
    assert scores["wer_ctc"] < 0.1
