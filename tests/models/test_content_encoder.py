import torch

from tests.helpers.audio import SOURCE_PATH, load_waveform
from vchub.dsp.constants import SAMPLE_RATE, WHISPER_MAX_SAMPLES
from vchub.models import content_encoder
from vchub.models.content_encoder import CONTENT_MODEL, ContentEncoder


@torch.no_grad()
def test_features_match_the_transformers_implementation(monkeypatch):
    from transformers import WhisperFeatureExtractor, WhisperModel

    monkeypatch.setattr(content_encoder, "get_fastest_dtype", lambda device: torch.float32)
    waveform = load_waveform(SOURCE_PATH).repeat(8)[:WHISPER_MAX_SAMPLES]
    extractor = WhisperFeatureExtractor.from_pretrained(CONTENT_MODEL)
    inputs = extractor(waveform.numpy(), sampling_rate=SAMPLE_RATE, return_tensors="pt")
    reference_encoder = WhisperModel.from_pretrained(CONTENT_MODEL).encoder
    expected = reference_encoder(inputs.input_features, output_hidden_states=True)

    features = ContentEncoder(torch.device("cpu")).extract_unnormalized(waveform)
    fourth_layer, last_layer = features.chunk(2, 1)
    assert (fourth_layer - expected.hidden_states[4][0]).abs().mean() < 1e-3
    normalized_last_layer = reference_encoder.layer_norm(last_layer)
    assert (normalized_last_layer - expected.last_hidden_state[0]).abs().mean() < 1e-3


@torch.no_grad()
def test_batch_equals_single_waveforms_at_different_levels(monkeypatch):
    monkeypatch.setattr(content_encoder, "get_fastest_dtype", lambda device: torch.float32)
    encoder = ContentEncoder(torch.device("cpu"))
    waveforms = load_waveform(SOURCE_PATH)[:48_000].view(2, -1) * torch.tensor([[1], [0.01]])
    is_speech = torch.stack(
        [content_encoder.detect_active_content_frames(row) for row in waveforms]
    )
    expected = torch.stack([encoder(row)[0] for row in waveforms])
    actual = encoder.extract_batch(waveforms, is_speech)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0.01)
