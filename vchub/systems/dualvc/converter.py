"""Streaming and non-streaming conversion with DualVC 2."""

from typing import NamedTuple, override

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from vchub.audio import Audio, Samples
from vchub.dsp.chunking import render_in_chunks
from vchub.dsp.constants import CONTENT_HOP_LENGTH, FFT_SIZE, HOP_LENGTH, SAMPLE_RATE, WINDOW_LENGTH
from vchub.dsp.f0_tracking import track_f0
from vchub.dsp.f0_transform import F0Stats, convert_f0
from vchub.dsp.mel import compute_log_mel, spectrum_to_mel
from vchub.dsp.postfilter import compute_variance_offset
from vchub.dsp.streaming_f0 import F0_DELAY_FRAMES, StreamingF0Tracker
from vchub.models.enhancer import enhance_speech
from vchub.models.resynthesis import analyze_audio, resynthesize_audio
from vchub.models.speaker_encoder import compute_speaker_vector
from vchub.models.streaming_vocoder import StreamingVocoder
from vchub.models.weights import load_network
from vchub.nn.streaming import StreamingState
from vchub.systems.converter import Options
from vchub.systems.dualvc.features import compute_causal_power_spectrum, extract_features
from vchub.systems.dualvc.model import SYSTEM_NAME, DualVcConfig, DualVcModel, SpeakerConditioning
from vchub.systems.mel_converter import enhance_reference
from vchub.systems.streaming import ChunkProcessor, StreamingConverter
from vchub.utils.progress import ProgressCallback, scale_progress

# In content frames, for non-streaming mode.
OFFLINE_CHUNK_FRAMES = 300
OFFLINE_CONTEXT_FRAMES = 75
OFFLINE_FLUSH_FRAMES = 2  # Extra input that flushes out the model's delay.
# Regression over-smooths toward the mean, so the bottleneck and the envelope are scaled up.
BOTTLENECK_GAIN = 1.1
ENVELOPE_GAIN = 1.12
# Transients are measured over bands too wide and a time too short to carry much speaker identity.
TRANSIENT_SMOOTHING_BANDS = 17
TRANSIENT_BASELINE_FRAMES = 6
TRANSIENT_DYNAMIC_RANGE = 7  # Log amplitude below the peak level.
TRANSIENT_MIX_WEIGHT = 0.5
MAX_TRANSIENT_LOG_GAIN = 2
MAX_ROW_MAJOR_ROWS = 64


class DualVcVoice(NamedTuple):
    """A target speaker's decoder conditioning and F0 statistics."""

    conditioning: SpeakerConditioning
    f0_stats: F0Stats | None


class DualVcConverter(StreamingConverter[DualVcVoice]):
    """A converter that streams at any chunk size, or converts offline, with one set of weights."""

    predicts_high_band = True  # Offline only: a stream's output ends at 8 kHz.

    def __init__(self, weights: str, device: torch.device) -> None:
        # A chunk is too small to amortize the transfer to a GPU, so `device` is ignored.
        super().__init__(weights, torch.device("cpu"))
        self.network = load_network(weights, SYSTEM_NAME, DualVcModel, DualVcConfig, self.device)
        _store_weights_column_major(self.network)

    @override
    def prepare(
        self, reference: Audio, options: Options, progress: ProgressCallback
    ) -> DualVcVoice:
        waveform, _ = enhance_reference(torch.from_numpy(reference.samples))
        speaker_vector = compute_speaker_vector(compute_log_mel(waveform))
        conditioning = self.network.compute_conditioning(speaker_vector)
        return DualVcVoice(conditioning, F0Stats.from_f0(track_f0(waveform)))

    @override
    def create_processor(self, voice: DualVcVoice, options: Options) -> ChunkProcessor:
        return DualVcChunkProcessor(self, voice, options)

    @override
    def convert_offline(
        self, source: Audio, voice: DualVcVoice, options: Options, progress: ProgressCallback
    ) -> Audio:
        waveform, source_f0_hz = analyze_audio(
            source, self.device, scale_progress(progress, 0, 0.2), enhance_speech
        )
        f0_hz = convert_f0(source_f0_hz, voice.f0_stats, options["semitones"])
        trailing_frames = 2 * OFFLINE_FLUSH_FRAMES - F0_DELAY_FRAMES

        def render_chunk(start: int, stop: int) -> Tensor:
            progress(0.2 + 0.4 * 2 * start / len(f0_hz), "Converting")
            first_sample = start * CONTENT_HOP_LENGTH
            sample_count = (stop + OFFLINE_FLUSH_FRAMES - start) * CONTENT_HOP_LENGTH
            chunk = waveform[first_sample : first_sample + sample_count]
            chunk = F.pad(chunk, (0, sample_count - len(chunk)))
            delayed_f0_hz = F.pad(f0_hz[2 * start : 2 * stop], (F0_DELAY_FRAMES, trailing_frames))
            delayed_mel = self.predict_mel(chunk, delayed_f0_hz, voice, StreamingState())
            return delayed_mel[F0_DELAY_FRAMES:-trailing_frames]

        mel = render_in_chunks(
            render_chunk, len(f0_hz), OFFLINE_CHUNK_FRAMES, OFFLINE_CONTEXT_FRAMES
        )
        return resynthesize_audio(
            mel, f0_hz, source, int(options["seed"]), scale_progress(progress, 0.6, 1)
        )

    def convert_to_speaker_vector(
        self, source: Audio, speaker_vector: Tensor, f0_stats: F0Stats, progress: ProgressCallback
    ) -> Audio:
        """Convert `source` offline to a generated voice, for which no reference audio exists."""
        voice = DualVcVoice(self.network.compute_conditioning(speaker_vector), f0_stats)
        return self.convert_offline(source, voice, {"semitones": 0, "seed": 0}, progress)

    def predict_mel(
        self, waveform: Tensor, f0_hz: Tensor, voice: DualVcVoice, state: StreamingState
    ) -> Tensor:
        """Return the converted log-mel. Like `f0_hz`, it lags `waveform` by `F0_DELAY_FRAMES`."""
        network = self.network
        features = extract_features(compute_causal_power_spectrum(waveform, state), state)
        recognizer_output = network.run_recognizer(features, state)
        bottleneck = BOTTLENECK_GAIN * network.bottleneck_head(recognizer_output)
        encoder_output = network.encode(bottleneck, features.levels, state)
        mel = network.decode(encoder_output, f0_hz, features.peak_level, voice.conditioning, state)
        mel = mel + compute_variance_offset(mel - voice.conditioning.mean_spectrum, ENVELOPE_GAIN)
        return _transfer_transients(mel, waveform, features.peak_level, state)


class DualVcChunkProcessor(ChunkProcessor):
    """The state of one stream: the model's left contexts, the F0 tracker and the vocoder."""

    look_ahead_samples = (F0_DELAY_FRAMES + 1) * HOP_LENGTH

    def __init__(self, converter: DualVcConverter, voice: DualVcVoice, options: Options) -> None:
        self.converter = converter
        self.voice = voice
        self.semitones = options["semitones"]
        self.chunk_samples = int(options["chunk_ms"]) * SAMPLE_RATE // 1000
        self.state = StreamingState(self.chunk_samples // CONTENT_HOP_LENGTH)
        self.f0_tracker = StreamingF0Tracker()
        self.vocoder = StreamingVocoder(int(options["seed"]))

    @override
    @torch.no_grad()
    def process_chunk(self, chunk: Samples) -> Samples:
        waveform = torch.from_numpy(chunk)
        f0_hz = self.f0_tracker.push(waveform, self.voice.f0_stats, self.semitones)
        mel = self.converter.predict_mel(waveform, f0_hz, self.voice, self.state)
        return self.vocoder.push(mel, f0_hz)


def _store_weights_column_major(network: nn.Module) -> None:
    """Change the layout of the large matrices, which halves the time of a one-frame product."""
    for parameter in network.parameters():
        if parameter.ndim == 2 and len(parameter) > MAX_ROW_MAJOR_ROWS:
            parameter.data = parameter.T.contiguous().T


def _transfer_transients(
    predicted_mel: Tensor, waveform: Tensor, peak_level: Tensor, state: StreamingState
) -> Tensor:
    """Copy bursts and onsets from `waveform`: with so little look-ahead, the model smears them.

    `predicted_mel` lags `waveform` by `F0_DELAY_FRAMES`, and `peak_level` is the front end's.
    """
    context_length = F0_DELAY_FRAMES * HOP_LENGTH + WINDOW_LENGTH // 2
    padded = state.prepend_left_context("source", waveform[:, None], context_length)[:, 0]
    frames = padded.unfold(0, WINDOW_LENGTH, HOP_LENGTH)[: len(predicted_mel)]
    source_spectrum = torch.fft.rfft(frames * torch.hann_window(WINDOW_LENGTH), FFT_SIZE)
    magnitudes = torch.stack([spectrum_to_mel(source_spectrum), predicted_mel.exp()])
    broadband_power = F.avg_pool1d(
        magnitudes.square(),
        TRANSIENT_SMOOTHING_BANDS,
        stride=1,
        padding=TRANSIENT_SMOOTHING_BANDS // 2,
        count_include_pad=False,
    )
    floor_level = peak_level.repeat_interleave(2, 0) - TRANSIENT_DYNAMIC_RANGE
    source_level, predicted_level = (0.5 * broadband_power.log()).maximum(floor_level)
    difference = source_level - predicted_level
    history = state.prepend_left_context("transients", difference, TRANSIENT_BASELINE_FRAMES - 1)
    log_gain = difference - history.unfold(0, TRANSIENT_BASELINE_FRAMES, 1).mean(-1)
    log_gain = log_gain.clamp(-MAX_TRANSIENT_LOG_GAIN, MAX_TRANSIENT_LOG_GAIN)
    return predicted_mel + TRANSIENT_MIX_WEIGHT * log_gain
