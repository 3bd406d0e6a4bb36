"""Diffusion editing: predicting how an emotion changes the envelope, F0, durations and gain."""

import math
from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from vchub.dsp.chunking import render_in_chunks
from vchub.dsp.constants import CONTENT_HOP_LENGTH, MEL_BANDS
from vchub.dsp.loudness import SPEECH_RMS, compute_speech_rms
from vchub.dsp.postfilter import smooth_spectrum
from vchub.models.bottleneck import BOTTLENECK_SIZE, extract_bottleneck_features
from vchub.models.content_encoder import load_content_encoder
from vchub.models.enhancer import enhance_speech
from vchub.models.speaker_encoder import compute_speaker_vector
from vchub.nn.devices import autocast_if_fast
from vchub.systems.converter import Options
from vchub.systems.mel_converter import CONTEXT_FRAMES, MAX_SEGMENT_GAIN, SEGMENT_FRAMES
from vchub.systems.zsdevc.features import SpeechFeatures, compute_median_log_f0
from vchub.systems.zsdevc.model import (
    EMOTION_STYLE_SIZE,
    DiffusionDecoder,
    StyleEmbeddings,
    ZsdevcModel,
)
from vchub.utils.progress import ProgressCallback

SAMPLING_STEPS = 6
LAST_STEP_TIME = 0.4  # The last step goes from this diffusion time directly to 0.
TEMPERATURE = 0.5
DECIBELS_PER_NEPER = 20 / math.log(10)

# Guidance overshoots, so these limit the change at a strength of 1.
MEAN_OFFSET_FRACTION = 0.4  # The mean spectrum carries much of the speaker's identity.
OFFSET_DCT_COEFFICIENTS = 8  # A finer envelope offset would move the formants.
MAX_OFFSET_RMS = 0.6  # About 5 dB.
# Neutral speech is near the bottom of a speaker's F0 range, so the limits are asymmetric.
MAX_RISE_OCTAVES = 14 / 12
MAX_FALL_OCTAVES = 2.5 / 12
# A larger fall in log gain implies a raised voice in the source, whose F0 may fall further.
RAISED_VOICE_LOG_GAIN = 0.55
SPEEDUP_FRACTION = 0.5  # Fast speech loses intelligibility.
LOW_AROUSAL_SLOWDOWN = 1.5  # A quieter emotion has little F0 range, so its tempo compensates.


class EditedFeatures(NamedTuple):
    """The edited speech, at the source's timing. Each field is (mel frames, size).

    Attributes:
        f0_offset_octaves: The offset to add to the source's log2 F0.
        log_durations: The log of each frame's duration ratio.
        input_log_gain: The gain that normalized the source to the training level.
    """

    envelope: Tensor
    f0_offset_octaves: Tensor
    log_durations: Tensor
    bottleneck: Tensor
    emotion: Tensor
    input_log_gain: Tensor


EDITED_FEATURE_SIZES = [MEL_BANDS, 1, 1, BOTTLENECK_SIZE, EMOTION_STYLE_SIZE, 1]


def edit_emotion(
    network: ZsdevcModel,
    waveform: Tensor,
    f0_hz: Tensor,
    target_style: StyleEmbeddings,
    options: Options,
    progress: ProgressCallback,
) -> tuple[EditedFeatures, float]:
    """Edit a recording in cross-faded segments. Return its features and its gain change in dB."""
    generator = torch.Generator().manual_seed(int(options["seed"]))
    log_gains = []

    def edit_chunk(start: int, stop: int) -> Tensor:
        progress(2 * start / len(f0_hz), "Changing the emotion")
        features, log_gain = _edit_segment(
            network,
            waveform[start * CONTENT_HOP_LENGTH : stop * CONTENT_HOP_LENGTH],
            f0_hz[2 * start : 2 * stop],
            target_style,
            options,
            generator,
        )
        log_gains.append(log_gain)
        return torch.cat(features, -1)

    frames = render_in_chunks(
        edit_chunk, len(f0_hz), SEGMENT_FRAMES, CONTEXT_FRAMES, fade_whole_overlap=True
    )
    gain_db = DECIBELS_PER_NEPER * sum(log_gains) / len(log_gains)
    return EditedFeatures(*frames.split(EDITED_FEATURE_SIZES, -1)), gain_db


def sample_target_delta(
    decoder: DiffusionDecoder,
    source_target: Tensor,
    average_voice: Tensor,
    source_style: StyleEmbeddings,
    positive_style: StyleEmbeddings,
    negative_style: StyleEmbeddings,
    guidance: float,
    generator: torch.Generator,
) -> Tensor:
    """Return the (1, frames, TARGET_SIZE) offset that gives `source_target` the new emotion.

    The reverse process runs twice on the same noise: with `source_style`, and with the paper's
    expressive guidance from `negative_style` toward `positive_style`. Only the difference is
    returned, so the decoder's errors cancel, as does most of its training data's room acoustics.
    """
    clean = source_target - F.pad(average_voice, (0, 1))
    noise = TEMPERATURE * torch.randn(clean.shape, generator=generator).to(clean.device)
    styles = [source_style, positive_style]
    if guidance != 1:
        styles.append(negative_style)
    batch_style = StyleEmbeddings(
        torch.cat([style.speaker for style in styles]),
        torch.cat([style.emotion for style in styles]),
    )
    average_voice = average_voice.expand(len(styles), -1, -1)
    delta = torch.zeros_like(clean)
    times = [*torch.linspace(1, LAST_STEP_TIME, SAMPLING_STEPS).tolist(), 0]
    for time, next_time in pairwise(times):
        angle = time * math.pi / 2
        step_angle = (time - next_time) * math.pi / 2
        noisy_source = math.cos(angle) * clean + math.sin(angle) * noise
        noisy_edits = (noisy_source + delta).expand(len(styles) - 1, -1, -1)
        velocities = decoder(
            torch.cat([noisy_source, noisy_edits]),
            clean.new_full([len(styles)], time),
            average_voice,
            batch_style,
        )
        # Velocity is affine in the score, so this is s_neg + λ (s_pos - s_neg).
        guided_velocity = velocities[-1].lerp(velocities[1], guidance)
        velocity_delta = guided_velocity - velocities[0]
        delta = math.cos(step_angle) * delta - math.sin(step_angle) * velocity_delta
    return delta


def _edit_segment(
    network: ZsdevcModel,
    waveform: Tensor,
    f0_hz: Tensor,
    target_style: StyleEmbeddings,
    options: Options,
    generator: torch.Generator,
) -> tuple[EditedFeatures, float]:
    """Return one segment's edited features, and its change of log gain."""
    strength, guidance = options["strength"], options["guidance"]
    input_gain = SPEECH_RMS / max(compute_speech_rms(waveform), SPEECH_RMS / MAX_SEGMENT_GAIN)
    waveform = waveform * input_gain
    content, _ = load_content_encoder(waveform.device)(waveform)
    bottleneck = extract_bottleneck_features(content)[None]
    source = SpeechFeatures.from_waveform(enhance_speech(waveform)[None], f0_hz[None], bottleneck)
    speaker_vector = compute_speaker_vector(source.mel)
    source_style = network.project_style(
        speaker_vector, network.emotion_encoder(source.compute_emotion_input())
    )
    # Durations and gain were trained on pairs of acted utterances, so the change is measured
    # from the source's expected label embedding.
    source_probabilities = network.predict_emotion_probabilities(source_style.emotion)
    emotion_delta = target_style.emotion - source_probabilities @ network.compute_label_embeddings()
    log_gain = float(network.gain_predictor(emotion_delta))
    if log_gain < 0:
        # Only a louder voice rises above the room's noise, so a quieter one is not enhanced.
        source = SpeechFeatures.from_waveform(waveform[None], f0_hz[None], bottleneck)
        speaker_vector = compute_speaker_vector(source.mel)
    median_log_f0 = compute_median_log_f0(f0_hz)[None]
    source_target = source.compute_diffusion_target(speaker_vector, median_log_f0)

    with autocast_if_fast(waveform.device):
        target_delta = sample_target_delta(
            network.decoder,
            source_target,
            average_voice=network.average_voice_encoder(bottleneck).float(),
            source_style=source_style,
            positive_style=source_style._replace(emotion=target_style.emotion),
            negative_style=target_style if options["negative"] else source_style,
            guidance=guidance,
            generator=generator,
        )
        log_durations = network.predict_log_durations(bottleneck, emotion_delta)
    # Guidance scales only the mean duration: per frame, it would distort the words.
    log_durations += (guidance - 1) * log_durations.mean()
    envelope_offset, f0_offset = source.decode_offsets(target_delta, speaker_vector)
    log_durations = _limit_log_durations(log_durations, log_gain)
    frame_count = len(f0_hz)
    emotion = source_style.emotion.lerp(target_style.emotion, min(1, strength))
    features = EditedFeatures(
        envelope=(source.envelope + strength * _limit_envelope_offset(envelope_offset))[0],
        f0_offset_octaves=strength * _limit_f0_offset(f0_offset, log_gain).T,
        log_durations=strength * log_durations.T.repeat_interleave(2, 0),
        bottleneck=bottleneck[0].repeat_interleave(2, 0),
        emotion=emotion.expand(frame_count, -1),
        input_log_gain=f0_hz.new_full((frame_count, 1), math.log(input_gain)),
    )
    return features, strength * log_gain


def _limit_envelope_offset(offset: Tensor) -> Tensor:
    offset = smooth_spectrum(offset, OFFSET_DCT_COEFFICIENTS)
    offset = offset - (1 - MEAN_OFFSET_FRACTION) * offset.mean(1, keepdim=True)
    return offset / (offset.square().mean().sqrt() / MAX_OFFSET_RMS).clamp_min(1)


def _limit_f0_offset(octaves: Tensor, log_gain: float) -> Tensor:
    max_fall_octaves = MAX_FALL_OCTAVES + max(0, -log_gain - RAISED_VOICE_LOG_GAIN)
    limit = torch.where(octaves > 0, MAX_RISE_OCTAVES, max_fall_octaves)
    return (octaves / limit).tanh() * limit


def _limit_log_durations(log_durations: Tensor, log_gain: float) -> Tensor:
    log_durations = log_durations - (1 - SPEEDUP_FRACTION) * log_durations.mean().clamp_max(0)
    if log_gain < 0 and log_durations.mean() > 0:
        return log_durations * LOW_AROUSAL_SLOWDOWN
    return log_durations
