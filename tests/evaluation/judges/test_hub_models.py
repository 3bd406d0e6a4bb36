"""Judges that wrap a transformers model."""

import pytest
import torch
import transformers

from tests.helpers import tiny_models
from tests.helpers.audio import REFERENCE_PATH, SOURCE_PATH, load_waveform
from tests.helpers.judges import load_named_judge, measure_cosine_similarity, run_judge
from vchub import VchubError, score_clip

WAV2VEC2_CTC = "facebook/wav2vec2-base-960h"


def test_ctc_transcript_matches_transformers_pipeline():
    waveform = load_waveform(REFERENCE_PATH)
    pipeline = transformers.pipeline("automatic-speech-recognition", WAV2VEC2_CTC, device="cpu")
    assert run_judge("ctc", waveform)["text"] == pipeline(waveform.numpy())["text"].strip()


def test_only_ctc_model_with_non_ascii_alphabet_applies_to_other_languages(tmp_path):
    tiny_models.write_ctc_model(tmp_path / "german", "abcäöü")
    waveform = load_waveform(SOURCE_PATH)
    assert set(run_judge("ctc", waveform, tmp_path / "german", "de")["text"]) <= set("abcäöü ")
    assert run_judge("ctc", waveform, language="de")["text"] is None


def test_xvector_embedding_matches_network(tmp_path):
    network = tiny_models.write_transformers_model(
        tmp_path, transformers.WavLMForXVector, tdnn_dim=(8,) * 5
    )
    waveform = load_waveform(SOURCE_PATH)
    expected = network(torch.layer_norm(waveform, waveform.shape, eps=1e-7)[None]).embeddings
    actual = run_judge("xvector", waveform, tmp_path)["embedding"]
    assert measure_cosine_similarity(actual, expected) > 0.9999


def test_emotion_classifier_labels_are_normalized(tmp_path):
    labels = tiny_models.EMOTION_LABELS
    network = tiny_models.write_transformers_model(
        tmp_path, transformers.Wav2Vec2ForSequenceClassification, id2label=dict(enumerate(labels))
    )
    network.classifier.bias[labels.index("ang")] = 9
    network.save_pretrained(tmp_path)
    models = {"emotion-transformers": tmp_path}
    scores = score_clip(SOURCE_PATH, emotion="Anger", metrics=[], models=models)
    assert (scores["emotion_transformers"], scores["emotion_heard_transformers"]) == (1, "angry")


def test_model_of_another_class_is_rejected():
    with pytest.raises(VchubError, match="not trained for this judge's task"):
        load_named_judge("xvector", WAV2VEC2_CTC)
    with pytest.raises(VchubError, match=r"Cannot download .*wav2vec2-base-960h.* \w+\.json"):
        load_named_judge("whisper", WAV2VEC2_CTC)


def test_loading_is_silent_and_restores_logging_settings(tmp_path, capfd):
    def get_settings():
        return transformers.logging.get_verbosity(), transformers.logging.is_progress_bar_enabled()

    tiny_models.write_ctc_model(tmp_path / "model", "abc")
    expected = get_settings()
    capfd.readouterr()
    load_named_judge("ctc", tmp_path / "model")
    assert capfd.readouterr().err == ""
    assert get_settings() == expected
