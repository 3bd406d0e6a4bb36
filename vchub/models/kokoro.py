"""Kokoro text-to-speech, split into ONNX subgraphs so that phone durations are accessible."""

import logging
from functools import cached_property
from typing import NamedTuple

import numpy as np
import onnx
import torch
from safetensors.numpy import load_file
from scipy.ndimage import minimum_filter1d
from torch import Tensor

from vchub.audio import Audio
from vchub.dsp.constants import CONTENT_HOP_LENGTH, HOP_LENGTH, SAMPLE_RATE
from vchub.dsp.harmonics import compute_harmonic_template
from vchub.dsp.loudness import normalize_rms
from vchub.dsp.retiming import interpolate_frames
from vchub.models.kokoro_mel_decoder import (
    ACOUSTIC_STYLE_SIZE,
    MEL_DECODER_NAME,
    KokoroMelDecoder,
    KokoroMelDecoderConfig,
)
from vchub.models.vocoder import vocode_for_analysis
from vchub.models.weights import WEIGHTS_FILENAME, load_bundled_network
from vchub.nn.onnx_subgraph import OnnxSubgraph
from vchub.text.alignment import refine_alignment
from vchub.text.g2p import PAUSE, TimedPhone
from vchub.utils.hub import BUNDLED_WEIGHTS_DIRECTORY, fetch_model_file, read_model_json
from vchub.utils.model_cache import cache_model

# The revision is pinned because the names of the graph's internal tensors are not a stable API.
KOKORO_MODEL = "onnx-community/Kokoro-82M-v1.0-ONNX@1939ad2a8e416c0acfeecc08a694d14ef25f2231"
DURATIONS_TENSOR = "/encoder/predictor/ReduceSum_output_0"
PROSODY_ENCODING_TENSOR = "/encoder/Transpose_output_0"
EXPANDED_PROSODY_ENCODING_TENSOR = "/encoder/MatMul_output_0"
TEXT_ENCODING_TENSOR = "/encoder/text_encoder/Transpose_2_output_0"
EXPANDED_TEXT_ENCODING_TENSOR = "/encoder/MatMul_1_output_0"
F0_TENSOR = "/encoder/Reshape_output_0"
ENERGY_TENSOR = "/encoder/Reshape_1_output_0"
DECODER_FEATURES_TENSOR = "/decoder/decoder/decode.3/Div_4_output_0"

KOKORO_SAMPLE_RATE = 24_000
KOKORO_HOP_LENGTH = 600  # 25 ms, the unit of its durations.
MIN_VOICED_F0_HZ = 60
AUDIO_LEAD_HOPS = 2  # Kokoro articulates each phone this long before its predicted position.
MAX_LEGATO_HOPS = 5
SYMBOLS_PER_STYLE = 16
DEFAULT_VOICES = {
    "en": "am_michael",
    "es": "em_alex",
    "fr": "ff_siwis",
    "it": "im_nicola",
    "pt": "pm_alex",
}

logger = logging.getLogger(__name__)


class AlignedSpeech(NamedTuple):
    """Synthesized speech with its phone alignment.

    Attributes:
        waveform: RMS-normalized, at `SAMPLE_RATE`, and exactly as long as the phones.
        phones: The input symbols between two of `PAUSE`, with durations in content frames.
    """

    waveform: Tensor
    phones: list[TimedPhone]


class DecoderFeatures(NamedTuple):
    """The inputs of Kokoro's waveform generator for one sentence.

    Attributes:
        durations: In Kokoro's hops, for each symbol and for a `PAUSE` at each end.
        features: (1, KOKORO_FEATURE_SIZE, frames), with two frames per hop.
        f0_hz: (1, frames).
        style: (1, 2 * ACOUSTIC_STYLE_SIZE).
    """

    durations: np.ndarray
    features: np.ndarray
    f0_hz: np.ndarray
    style: np.ndarray

    def to_mel_frames(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return the features and the F0 at the mel frame rate, and the acoustic style.

        The F0 is interpolated through unvoiced frames.
        """
        f0_hz = self.f0_hz[0]
        step = 2 * KOKORO_SAMPLE_RATE * HOP_LENGTH / KOKORO_HOP_LENGTH / SAMPLE_RATE
        mel_frame_count = int(len(f0_hz) / step) // 2 * 2
        positions = (torch.arange(mel_frame_count) * step).clamp_max(len(f0_hz) - 1)
        # Kokoro's F0 glides to 0 at each voicing boundary, so the adjacent frames are excluded.
        local_min_hz = minimum_filter1d(f0_hz, 3)
        voiced_indices = np.flatnonzero(local_min_hz >= min(MIN_VOICED_F0_HZ, local_min_hz.max()))
        continuous_f0_hz = np.interp(positions, voiced_indices, f0_hz[voiced_indices])
        return (
            interpolate_frames(torch.from_numpy(self.features[0].T), positions),
            torch.from_numpy(continuous_f0_hz.clip(MIN_VOICED_F0_HZ)).float(),
            torch.from_numpy(self.style[0, :ACOUSTIC_STYLE_SIZE]),
        )


class KokoroTts:
    """Kokoro on the CPU. Its input `symbols` are one sentence from `phonemize_text`.

    Attributes:
        nbytes: The size of the subgraphs that are always loaded, for the model cache's budget.
    """

    def __init__(self) -> None:
        logger.info("Loading %s", KOKORO_MODEL)
        model = _load_onnx_model()
        tokenizer = read_model_json(KOKORO_MODEL, "tokenizer.json")
        self.vocabulary = tokenizer["model"]["vocab"] | {PAUSE: 0}
        self.text_encoder = OnnxSubgraph(
            model,
            ["input_ids", "style"],
            [DURATIONS_TENSOR, PROSODY_ENCODING_TENSOR, TEXT_ENCODING_TENSOR],
        )
        self.prosody_predictor = OnnxSubgraph(
            model, [EXPANDED_PROSODY_ENCODING_TENSOR, "style"], [F0_TENSOR, ENERGY_TENSOR]
        )
        self.decoder = OnnxSubgraph(
            model,
            [EXPANDED_TEXT_ENCODING_TENSOR, F0_TENSOR, ENERGY_TENSOR, "style"],
            [DECODER_FEATURES_TENSOR],
        )
        self.nbytes = self.text_encoder.nbytes + self.prosody_predictor.nbytes + self.decoder.nbytes

    @cached_property
    def waveform_generator(self) -> OnnxSubgraph:
        """Kokoro's own vocoder, loaded on first use."""
        input_names = [DECODER_FEATURES_TENSOR, F0_TENSOR, "style"]
        return OnnxSubgraph(_load_onnx_model(), input_names, ["waveform"])

    @cached_property
    def mel_decoder(self) -> KokoroMelDecoder:
        """The fast replacement for `waveform_generator`, loaded on first use."""
        return load_bundled_network(
            MEL_DECODER_NAME, KokoroMelDecoder, KokoroMelDecoderConfig, torch.device("cpu")
        )

    def predict_features(
        self, symbols: str, voice: np.ndarray, speed: float = 1, is_legato: bool = False
    ) -> DecoderFeatures:
        """Run Kokoro up to its waveform generator.

        Args:
            symbols: The sentence's phonemes.
            voice: A value of `load_kokoro_voices()`, or a blend of them.
            speed: The speaking rate, where 1 is normal.
            is_legato: Whether to limit durations, since Kokoro renders a long one as a pause.
        """
        style_index = min(len(symbols) // SYMBOLS_PER_STYLE, len(voice) - 1)
        style = voice[style_index, None].astype(np.float32)
        token_ids = [self.vocabulary[symbol] for symbol in PAUSE + symbols + PAUSE]
        raw_durations, prosody_encoding, text_encoding = self.text_encoder(
            np.array([token_ids], np.int64), style
        )
        durations = np.maximum(1, (raw_durations[0] / speed).round()).astype(int)
        if is_legato:
            durations[1:-3] = durations[1:-3].clip(max=MAX_LEGATO_HOPS)
        f0_hz, energy = self.prosody_predictor(prosody_encoding.repeat(durations, 2), style)
        [features] = self.decoder(text_encoding.repeat(durations, 2), f0_hz, energy, style)
        return DecoderFeatures(durations, features, f0_hz, style)

    def generate_waveform(self, inputs: DecoderFeatures) -> Tensor:
        """Run the waveform generator. The result has `SAMPLE_RATE`, and whole content frames."""
        [samples] = self.waveform_generator(inputs.features, inputs.f0_hz, inputs.style)
        audio = Audio(samples.ravel(), KOKORO_SAMPLE_RATE).resample(SAMPLE_RATE)
        waveform = torch.from_numpy(audio.samples)
        return waveform[: len(waveform) // CONTENT_HOP_LENGTH * CONTENT_HOP_LENGTH]

    def synthesize(self, symbols: str, voice: np.ndarray, speed: float = 1) -> AlignedSpeech:
        """Synthesize a sentence at Kokoro's full quality."""
        inputs = self.predict_features(symbols, voice, speed)
        speech, _ = _align_and_trim(self.generate_waveform(inputs), symbols, inputs.durations)
        return speech

    @torch.no_grad()
    def synthesize_fast(
        self, symbols: str, language: str, speed: float = 1, is_legato: bool = False
    ) -> tuple[AlignedSpeech, Tensor]:
        """Synthesize a sentence with the mel decoder, at lower quality in a tenth of the time.

        Returns:
            The speech, in the default voice of `language`, and its F0 in Hz for each mel frame.
        """
        voice = load_kokoro_voices()[DEFAULT_VOICES[language]]
        inputs = self.predict_features(symbols, voice, speed, is_legato)
        features, f0_hz, acoustic_style = inputs.to_mel_frames()
        log_mel, voicing_logits = self.mel_decoder(
            features, compute_harmonic_template(f0_hz), acoustic_style
        )
        f0_hz *= voicing_logits > 0
        waveform = vocode_for_analysis(log_mel, f0_hz)
        speech, span = _align_and_trim(waveform, symbols, inputs.durations)
        return speech, f0_hz[2 * span.start : 2 * span.stop]


def _align_and_trim(
    waveform: Tensor, symbols: str, durations: np.ndarray
) -> tuple[AlignedSpeech, slice]:
    """Return the speech without its outer silences, and the content frames that it retains."""
    end_seconds = (durations.cumsum() - AUDIO_LEAD_HOPS) * KOKORO_HOP_LENGTH / KOKORO_SAMPLE_RATE
    end_frames = end_seconds * SAMPLE_RATE / CONTENT_HOP_LENGTH
    waveform = normalize_rms(waveform)
    span, phones = refine_alignment(waveform, PAUSE + symbols + PAUSE, end_frames)
    trimmed = waveform[span.start * CONTENT_HOP_LENGTH : span.stop * CONTENT_HOP_LENGTH]
    return AlignedSpeech(trimmed, phones), span


def _load_onnx_model() -> onnx.ModelProto:
    return onnx.load(fetch_model_file(KOKORO_MODEL, "onnx/model.onnx"))


@cache_model
def load_kokoro_voices() -> dict[str, np.ndarray]:
    """Return the bundled voices, each a style vector for every `SYMBOLS_PER_STYLE` of length.

    A name's first letter encodes the language, and its second letter the sex.
    """
    return load_file(BUNDLED_WEIGHTS_DIRECTORY / "kokoro-voices" / WEIGHTS_FILENAME)
