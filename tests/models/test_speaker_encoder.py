import torch

from tests.helpers.audio import SAMPLES_DIRECTORY, load_waveform
from vchub.dsp.loudness import normalize_rms
from vchub.dsp.mel import compute_log_mel
from vchub.models.speaker_encoder import load_speaker_encoder


def embed_samples(pattern):
    encoder = load_speaker_encoder(torch.device("cpu"))
    waveforms = [load_waveform(path) for path in sorted(SAMPLES_DIRECTORY.glob(pattern))]
    return torch.stack([encoder(compute_log_mel(normalize_rms(clip))) for clip in waveforms])


def test_same_speaker_similarity_exceeds_different_speaker_similarity():
    similarities = embed_samples("*-line.flac") @ embed_samples("*-voice.flac").T
    is_same_speaker = torch.eye(3, dtype=torch.bool)
    assert similarities[is_same_speaker].min() > similarities[~is_same_speaker].max() + 0.2
