"""The feature cache: one safetensors file for each speaker, with all clips concatenated.

| Key | Contents |
|---|---|
| `wave` | the RMS-normalized samples, as int16 |
| `clip_frames` | each clip's length in content frames |
| `hz` | F0 for each mel frame |
| `content` | (variants, frames, CONTENT_SIZE) as int8; variants after 0 are speaker-perturbed |
| `bandwidth_hz` | in a full-band file, the recording's usable bandwidth at each content frame |
"""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor
from tqdm import tqdm

from vchub.audio import Audio, Recording
from vchub.audio.repairs import report_warning
from vchub.dsp.bandwidth import estimate_bandwidth_hz
from vchub.dsp.constants import CONTENT_HOP_LENGTH, OUTPUT_SAMPLE_RATE, SAMPLE_RATE
from vchub.dsp.f0_tracking import track_f0, track_singing_f0
from vchub.dsp.loudness import SILENT_RMS, compute_speech_rms, normalize_rms
from vchub.errors import VchubError
from vchub.manifests import Row
from vchub.models.content_encoder import extract_perturbed_content, load_content_encoder
from vchub.models.weights import FRONT_END
from vchub.training.corpus import Corpus
from vchub.training.workers import count_forkable_workers, run_in_workers
from vchub.utils.files import write_bytes

MIN_SEGMENT_SECONDS = 1
MAX_SEGMENT_SECONDS = 20
CONTENT_QUANTIZATION_SCALE = 25  # Features lie within ±5, so this fills an int8.
WAVEFORM_QUANTIZATION_SCALE = 16_000
MAX_WAVEFORM_PEAK = 2  # RMS-normalized speech can exceed 1.
MAX_CONTENT_VARIANTS = 4
# A speaker with more speech repeats less often in training, and so needs fewer perturbations.
LARGE_SPEAKER_SAMPLES = 40 * SAMPLE_RATE
LARGE_SPEAKER_CONTENT_VARIANTS = 2

logger = logging.getLogger(__name__)


class _FeatureRequest(NamedTuple):
    """The arguments of `cache_features` that determine the contents of a speaker's file."""

    content_variant_count: int
    requires_f0: bool
    requires_full_band: bool
    is_singing: bool

    @property
    def sample_rate(self) -> int:
        """The rate of the stored waveform, in Hz."""
        return OUTPUT_SAMPLE_RATE if self.requires_full_band else SAMPLE_RATE


@dataclass(frozen=True)
class CachedSpeaker:
    """A speaker's file in the feature cache. All positions and lengths count content frames."""

    name: str
    path: Path
    frame_count: int
    content_variant_count: int
    sample_rate: int = SAMPLE_RATE

    def read_waveform(self, start: int, frame_count: int) -> Tensor:
        """Read the samples of `frame_count` frames, at `sample_rate`."""
        hop_length = get_content_hop_length(self.sample_rate)
        span = slice(start * hop_length, (start + frame_count) * hop_length)
        with safe_open(self.path, "pt") as file:
            return file.get_slice("wave")[span] / WAVEFORM_QUANTIZATION_SCALE

    def read_f0(self, start: int, frame_count: int) -> Tensor:
        """Read the F0 in Hz of `2 * frame_count` mel frames, with 0 where unvoiced."""
        with safe_open(self.path, "pt") as file:
            return file.get_slice("hz")[2 * start : 2 * (start + frame_count)].clone()

    def read_bandwidths(self, start: int, frame_count: int) -> Tensor:
        """Read the usable bandwidth in Hz at each of `frame_count` frames of a full-band file."""
        with safe_open(self.path, "pt") as file:
            return file.get_slice("bandwidth_hz")[start : start + frame_count].float()

    def read_clip_ranges(self) -> list[range]:
        """Return the frames of each clip. A clip that was skipped has an empty range."""
        with safe_open(self.path, "pt") as file:
            stops = file.get_tensor("clip_frames").cumsum(0).tolist()
        return [range(start, stop) for start, stop in pairwise([0, *stops])]

    def read_crop(
        self, start: int, frame_count: int, variant_index: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Read a crop's waveform, its F0 in Hz, and one variant of its content features."""
        stop = start + frame_count
        with safe_open(self.path, "pt") as file:
            return (
                self.read_waveform(start, frame_count),
                self.read_f0(start, frame_count),
                file.get_slice("content")[variant_index, start:stop] / CONTENT_QUANTIZATION_SCALE,
            )


def get_content_hop_length(sample_rate: int) -> int:
    """Return the number of samples in a content frame at `sample_rate`."""
    return CONTENT_HOP_LENGTH * sample_rate // SAMPLE_RATE


def cache_features(
    corpus: Corpus,
    cache_directory: Path,
    device: torch.device,
    content_variant_count: int = MAX_CONTENT_VARIANTS,
    *,
    requires_f0: bool = False,
    requires_full_band: bool = False,
    is_singing: bool = False,
) -> list[CachedSpeaker]:
    """Extract the features of each speaker that `cache_directory` lacks, or whose clips changed.

    Clips that are unreadable, silent or shorter than 1 s are skipped with a warning.

    Args:
        corpus: Each speaker's clips.
        cache_directory: May be shared between runs.
        device: Where the content encoder runs.
        content_variant_count: Each variant costs a pass of the content encoder. With 0, the
            extraction runs on all CPU cores and does not use `device`.
        requires_f0: Whether to extract F0 even if `content_variant_count` is 0.
        requires_full_band: Whether to store the waveform at `OUTPUT_SAMPLE_RATE`, with its usable
            bandwidth. Content features and F0 are extracted at `SAMPLE_RATE` regardless.
        is_singing: Whether to track F0 with `track_singing_f0`, which reaches C6.

    Returns:
        The speakers that have a usable clip.
    """
    requires_f0 = requires_f0 or content_variant_count > 0
    request = _FeatureRequest(content_variant_count, requires_f0, requires_full_band, is_singing)
    paths = {name: _get_cache_path(cache_directory, name, corpus[name], request) for name in corpus}

    def write_speaker(name: str) -> None:
        if tensors := _extract_features(name, corpus[name], device, request):
            write_bytes(paths[name], save(tensors))

    missing_names = [name for name, path in paths.items() if not path.exists()]
    logger.debug("%s lacks %d of %d speakers", cache_directory, len(missing_names), len(corpus))
    # The largest speakers start first, so that the workers finish at about the same time.
    missing_names.sort(key=lambda name: -sum(path.stat().st_size for path in corpus[name]))
    worker_count = 0 if content_variant_count else count_forkable_workers()
    with tqdm(
        desc="Extracting features", total=len(missing_names), unit="speaker", mininterval=2
    ) as progress_bar:
        run_in_workers(write_speaker, missing_names, worker_count, progress_bar.update)
    return [_open_speaker(name, path, request) for name, path in paths.items() if path.exists()]


def cache_row_features(
    rows: Sequence[Row],
    namespace: str,
    cache_directory: Path,
    device: torch.device,
    content_variant_count: int,
) -> Iterator[tuple[CachedSpeaker, range, Row]]:
    """Apply `cache_features` to a label table, and yield each usable row's speaker and frames.

    `namespace` prefixes the speakers' names, to keep them distinct from those of the corpus.
    """
    rows_by_speaker: dict[str, list[Row]] = defaultdict(list)
    for row in sorted(rows, key=lambda row: (row.fields["speaker"], row.get_path("path"))):
        rows_by_speaker[f"{namespace} {row.fields['speaker']}"].append(row)
    corpus = {
        name: [row.get_path("path") for row in speaker_rows]
        for name, speaker_rows in rows_by_speaker.items()
    }
    for speaker in cache_features(corpus, cache_directory, device, content_variant_count):
        clip_ranges = speaker.read_clip_ranges()
        for frames, row in zip(clip_ranges, rows_by_speaker[speaker.name], strict=True):
            if frames:
                yield speaker, frames, row


def _get_cache_path(
    cache_directory: Path, name: str, clip_paths: Sequence[Path], request: _FeatureRequest
) -> Path:
    """Return the path of a speaker's file. One with all variants also serves smaller requests."""
    identity = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in clip_paths]
    key = hashlib.sha256(repr((FRONT_END, name, identity)).encode()).hexdigest()[:24]
    if request.requires_full_band:
        key += "-full-band"
    if request.is_singing:
        key += "-singing"
    complete_path = cache_directory / f"{key}.safetensors"
    if request.content_variant_count >= MAX_CONTENT_VARIANTS or complete_path.exists():
        return complete_path
    suffix = request.content_variant_count or ("f0" if request.requires_f0 else "samples")
    return complete_path.with_stem(f"{key}-{suffix}")


def _open_speaker(name: str, path: Path, request: _FeatureRequest) -> CachedSpeaker:
    max_variant_count = request.content_variant_count
    with safe_open(path, "pt") as file:
        sample_count = file.get_slice("wave").get_shape()[0]
        variant_count = file.get_slice("content").get_shape()[0] if max_variant_count else 0
    frame_count = sample_count // get_content_hop_length(request.sample_rate)
    variant_count = min(variant_count, max_variant_count)
    return CachedSpeaker(name, path, frame_count, variant_count, request.sample_rate)


def _extract_features(
    name: str, clip_paths: Sequence[Path], device: torch.device, request: _FeatureRequest
) -> dict[str, Tensor]:
    """Return the tensors of a speaker's file, or none if the speaker has no usable clip."""
    hop_length = get_content_hop_length(request.sample_rate)
    segments_by_clip = [_read_segments(path, request.sample_rate) for path in clip_paths]
    segments = [segment for clip in segments_by_clip for segment in clip]
    if not segments:
        return {}
    waveform = torch.cat(segments).clamp(-MAX_WAVEFORM_PEAK, MAX_WAVEFORM_PEAK)
    clip_lengths = [sum(map(len, clip)) // hop_length for clip in segments_by_clip]
    tensors = {
        "wave": (waveform * WAVEFORM_QUANTIZATION_SCALE).round().to(torch.int16),
        "clip_frames": torch.tensor(clip_lengths),
    }
    if request.requires_full_band:
        bandwidths_hz = torch.tensor([estimate_bandwidth_hz(segment) for segment in segments])
        frame_counts = torch.tensor([len(segment) // hop_length for segment in segments])
        tensors["bandwidth_hz"] = bandwidths_hz.repeat_interleave(frame_counts).to(torch.int16)
        segments = [_resample_for_analysis(segment) for segment in segments]
    if content_variant_count := request.content_variant_count:
        if sum(map(len, segments)) >= LARGE_SPEAKER_SAMPLES:
            content_variant_count = min(content_variant_count, LARGE_SPEAKER_CONTENT_VARIANTS)
        rng = np.random.default_rng(list(name.encode()))
        device_segments = [segment.to(device) for segment in segments]
        tensors["content"] = _extract_content_variants(device_segments, content_variant_count, rng)
    if request.requires_f0:
        track_segment = track_singing_f0 if request.is_singing else track_f0
        tensors["hz"] = torch.cat([track_segment(segment) for segment in segments])
    return tensors


def _resample_for_analysis(segment: Tensor) -> Tensor:
    audio = Audio(segment.numpy(), OUTPUT_SAMPLE_RATE)
    return torch.from_numpy(audio.resample(SAMPLE_RATE).samples)


def _read_segments(clip_path: Path, sample_rate: int) -> list[Tensor]:
    """Split a clip into RMS-normalized segments of whole content frames, without silent ones."""
    try:
        waveform = torch.from_numpy(Recording(clip_path).read_mono(sample_rate).samples)
    except VchubError as error:
        report_warning(f"{error} The clip is skipped.")
        return []
    hop_length = get_content_hop_length(sample_rate)
    segments = []
    for segment in waveform.tensor_split(len(waveform) // (MAX_SEGMENT_SECONDS * sample_rate) + 1):
        segment = segment[: len(segment) // hop_length * hop_length]
        is_long_enough = len(segment) >= MIN_SEGMENT_SECONDS * sample_rate
        if is_long_enough and compute_speech_rms(segment) > SILENT_RMS:
            segments.append(normalize_rms(segment))
    if not segments:
        report_warning(f"{clip_path} is silent or shorter than 1 s. The clip is skipped.")
    return segments


def _extract_content_variants(
    segments: Sequence[Tensor], variant_count: int, rng: np.random.Generator
) -> Tensor:
    encoder = load_content_encoder(segments[0].device)
    variants = [_quantize_content(encoder(segment)[0] for segment in segments)]
    for _ in range(1, variant_count):
        perturbed_features = (extract_perturbed_content(segment, rng) for segment in segments)
        variants.append(_quantize_content(perturbed_features))
    return torch.stack(variants)


def _quantize_content(segment_features: Iterable[Tensor]) -> Tensor:
    """Concatenate as int8, converting each segment as it arrives to bound the memory."""
    return torch.cat(
        [
            (features * CONTENT_QUANTIZATION_SCALE).round().to("cpu", torch.int8)
            for features in segment_features
        ]
    )
