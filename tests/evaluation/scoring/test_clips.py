"""`score_clip`: which clips reach the judges, and cancellation."""

import threading

import numpy as np
import pytest

import vchub
from tests.helpers.audio import REFERENCE_PATH, SAMPLES_DIRECTORY, SOURCE_PATH, make_noise
from tests.helpers.scoring_data import record_judge_requests
from vchub.evaluation.cases import read_cases
from vchub.evaluation.scoring import inference


def test_source_is_not_transcribed_when_text_is_given():
    text = read_cases(SAMPLES_DIRECTORY / "cases.csv", needs_reference=True)[0].get_field("text")
    arguments = {"source": REFERENCE_PATH, "text": text, "language": "en", "metrics": "wer"}
    with record_judge_requests() as requests:
        assert vchub.score_clip(SOURCE_PATH, **arguments)["wer"] < 0.1
    assert dict(requests) == {SOURCE_PATH.name: 1, REFERENCE_PATH.name: 0}
    assert vchub.score_clip(make_noise(2), **arguments)["wer"] == 1


@pytest.mark.parametrize("judge_name", ["distill-mos", "dnsmos", "whisper", "emotion"])
def test_cancellation_interrupts_judge_within_clip(monkeypatch, judge_name):
    inference_started, inference_cancelled = threading.Event(), threading.Event()
    flush_batches = inference._flush_batches

    def flush_and_record(batches, device):
        inference_started.set()
        try:
            flush_batches(batches, device)
        except vchub.CancelledError:
            inference_cancelled.set()

    def cancel_during_inference(fraction, step):
        if inference_started.is_set():
            raise vchub.CancelledError

    monkeypatch.setattr(inference, "_flush_batches", flush_and_record)
    audio = vchub.read_audio(SOURCE_PATH)
    long_audio = vchub.Audio(np.tile(audio.samples, 40), audio.rate)
    with pytest.raises(vchub.CancelledError):
        vchub.score_clip(
            long_audio,
            text="a",
            language="en",
            metrics=judge_name,
            progress=cancel_during_inference,
        )
    assert inference_cancelled.is_set()
