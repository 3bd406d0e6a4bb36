"""Training losses that several systems share.

The reconstruction losses are in `vchub.dsp`, because speaker adaptation also uses them:
`mel.compute_mel_loss` and `postfilter.compute_global_variance_loss`.
"""

from torch import Tensor

from vchub.models.speaker_encoder import compute_speaker_similarity


def compute_speaker_loss(generated_mel: Tensor, target_embeddings: Tensor, weight: float) -> Tensor:
    """Return the speaker consistency loss: `weight` times the mean cosine distance.

    It needs no parallel recording, so it also applies to conversions between speakers.

    Args:
        generated_mel: (batch, frames, MEL_BANDS).
        target_embeddings: (batch, SPEAKER_EMBEDDING_SIZE), of unit length.
        weight: The loss's weight.
    """
    return weight * (1 - compute_speaker_similarity(generated_mel, target_embeddings))
