"""A compact re-implementation of kNN-VC (Baas et al., Interspeech 2023)."""

from typing import NamedTuple, override

import torch
from torch import Tensor

from vchub.audio import Audio
from vchub.dsp.f0_transform import F0Stats
from vchub.dsp.harmonics import compute_harmonic_template
from vchub.models.bottleneck import BOTTLENECK_NAME, BottleneckConfig, BottleneckEncoder
from vchub.models.content_encoder import ContentStats
from vchub.models.knn_matching import MatchingSet
from vchub.models.weights import load_network
from vchub.systems.converter import Options
from vchub.systems.mel_converter import MelConverter, ReferenceFeatures, SegmentFeatures
from vchub.utils.progress import ProgressCallback


class KnnVoice(NamedTuple):
    """The reference's frames as a matching set, with its F0 and content statistics."""

    matching_set: MatchingSet
    f0_stats: F0Stats | None
    content_stats: ContentStats


class KnnVcConverter(MelConverter[KnnVoice]):
    """A converter that replaces each frame by the mean of its nearest reference frames."""

    def __init__(self, weights: str, device: torch.device) -> None:
        super().__init__(weights, device)
        self.bottleneck_encoder = load_network(
            weights, BOTTLENECK_NAME, BottleneckEncoder, BottleneckConfig, device
        )

    @override
    def prepare(self, reference: Audio, options: Options, progress: ProgressCallback) -> KnnVoice:
        waveform, features, content_stats = ReferenceFeatures.from_waveform(
            torch.from_numpy(reference.samples).to(self.device)
        )
        bottleneck = self.bottleneck_encoder(features.content)
        matching_set = MatchingSet.from_reference(bottleneck, waveform, features.f0_hz)
        return KnnVoice(matching_set, F0Stats.from_f0(features.f0_hz), content_stats)

    @override
    def predict_mel(
        self,
        segment: SegmentFeatures,
        voice: KnnVoice,
        options: Options,
        generator: torch.Generator,
    ) -> Tensor:
        return voice.matching_set.convert(
            self.bottleneck_encoder(segment.content),
            segment.f0_hz,
            segment.mel,
            compute_harmonic_template(segment.f0_hz),
            neighbor_count=int(options["neighbours"]),
        )
