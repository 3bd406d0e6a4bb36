"""Generation and measurement of test audio. A `source` is an `Audio` or a path."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import torch
from av.stream import Disposition

from vchub import Audio
from vchub.audio import Recording
from vchub.dsp.constants import SAMPLE_RATE
from vchub.dsp.f0_tracking import track_f0
from vchub.dsp.loudness import compute_speech_rms, normalize_rms
from vchub.dsp.mel import compute_log_mel

REPOSITORY_ROOT = Path(__file__).parents[2]
SAMPLES_DIRECTORY = REPOSITORY_ROOT / "samples"
SOURCE_PATH = SAMPLES_DIRECTORY / "american-man-line.flac"
REFERENCE_PATH = SAMPLES_DIRECTORY / "british-woman-voice.flac"
OTHER_REFERENCE_PATH = SAMPLES_DIRECTORY / "american-man-voice.flac"
VIDEO_SAMPLE_RATE = 48_000
MAX_HARMONIC_HZ = 3500


def encode_audio(path, audio, codec, video=False, **stream_options):
    """Write `audio` with any FFmpeg `codec`, independently of vchub's writer. None omits it."""
    samples = audio.samples_2d
    layout = {1: "mono", 2: "stereo"}.get(samples.shape[1], f"{samples.shape[1]}C")
    with av.open(str(path), "w") as container:
        video_stream = container.add_stream("mpeg4", rate=1, width=64, height=64) if video else None
        if codec:
            options = {"strict": "experimental"}
            if codec == "libmp3lame":  # At a constant bit rate it fails to flush some inputs.
                options |= {"abr": "1", "b": "128000"}
            stream = container.add_stream(
                codec, audio.rate, options, layout=layout, **stream_options
            )
            frame = av.AudioFrame.from_ndarray(
                np.ascontiguousarray(samples).reshape(1, -1), "flt", layout
            )
            frame.sample_rate = audio.rate
            frame.pts = 0
            container.mux([*stream.encode(frame), *stream.encode(None)])
        if video_stream:
            container.mux([*video_stream.encode(_make_black_frame()), *video_stream.encode(None)])
    return path


def write_video(path, tracks, codec="aac", shift=lambda seconds: 0, default=None, has_video=True):
    """Write mono `tracks` at `VIDEO_SAMPLE_RATE`, with 2 s of video if `has_video`.

    `shift(timestamp)` seconds are added to each audio packet's timestamp. `default` is the index
    of the track that is marked as the default.
    """
    with av.open(str(path), "w") as container:
        packets = []
        if has_video:
            video_codec = "libvpx" if path.suffix == ".webm" else "mpeg4"
            video_stream = container.add_stream(video_codec, rate=5, width=64, height=64)
        streams = [container.add_stream(codec, VIDEO_SAMPLE_RATE, layout="mono") for _ in tracks]
        if default is not None:
            streams[default].disposition = Disposition.default
        if has_video:
            for index in range(10):
                frame = _make_black_frame()
                frame.pts = index
                packets += video_stream.encode(frame)
        for stream, samples in zip(streams, tracks, strict=True):
            frame = av.AudioFrame.from_ndarray(np.float32(samples)[None], "flt", "mono")
            frame.sample_rate = VIDEO_SAMPLE_RATE
            frame.time_base = Fraction(1, VIDEO_SAMPLE_RATE)
            frame.pts = 0
            for packet in [*stream.encode(frame), *stream.encode(None)]:
                shift_seconds = shift(packet.pts / VIDEO_SAMPLE_RATE)
                packet.pts = packet.dts = packet.pts + round(VIDEO_SAMPLE_RATE * shift_seconds)
                packets.append(packet)
        container.mux(sorted(packets, key=lambda packet: float(packet.pts * packet.time_base)))
    return path


def _make_black_frame():
    return av.VideoFrame.from_ndarray(np.zeros((64, 64, 3), np.uint8))


def make_noise(seconds, level=0.1, rate=SAMPLE_RATE, seed=0):
    """Return white Gaussian noise with the standard deviation `level`."""
    return Audio(np.random.default_rng(seed).normal(0, level, round(seconds * rate)), rate)


def make_harmonic_tone(f0_hz, seconds=2.0, rate=SAMPLE_RATE):
    """Return a band-limited sawtooth wave."""
    times = np.arange(round(seconds * rate)) / rate
    harmonics = np.arange(1, int(MAX_HARMONIC_HZ / f0_hz))[:, None]
    return Audio(0.1 * (np.sin(2 * np.pi * f0_hz * harmonics * times) / harmonics).sum(0), rate)


def make_multichannel(audio, *gains):
    """Copy mono `audio` to one channel for each of `gains`."""
    return Audio(audio.samples[:, None] * np.array(gains), audio.rate)


def load_waveform(source):
    """Return `source` as a mono tensor at `SAMPLE_RATE`."""
    return torch.from_numpy(Recording(source).read_mono(SAMPLE_RATE).samples)


def measure_median_f0(source):
    """Return the median F0 of the voiced frames, in Hz."""
    f0_hz = track_f0(load_waveform(source))
    return float(f0_hz[f0_hz > 0].median())


def measure_semitone_shift(source, shifted):
    """Return how many semitones the median F0 of `shifted` is above that of `source`."""
    return 12 * np.log2(measure_median_f0(shifted) / measure_median_f0(source))


def measure_level_db(source):
    """Return the RMS level of the active speech, in dBFS."""
    return 20 * np.log10(compute_speech_rms(load_waveform(source)))


def compute_band_envelopes(source):
    """Return the level in dB of 16 broad bands in each frame, after RMS normalization."""
    log_power = 2 * compute_log_mel(normalize_rms(load_waveform(source)))
    return log_power.view(-1, 16, 8).logsumexp(2).clamp_min(-13) * 10 / np.log(10)


def measure_envelope_distance_db(first, second):
    """Return the mean absolute difference between the band envelopes of two sources."""
    first_envelopes = compute_band_envelopes(first)
    second_envelopes = compute_band_envelopes(second)
    frame_count = min(len(first_envelopes), len(second_envelopes))
    return float((first_envelopes[:frame_count] - second_envelopes[:frame_count]).abs().mean())
