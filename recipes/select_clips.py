"""Build a training corpus from noisy, crowd-sourced recordings.

Each subdirectory of an input directory is one speaker. Clips that are noisy, muffled or clipped are
dropped, and so are those that do not sound like the rest of their directory. The others are trimmed
and joined into OUTPUT_DIRECTORY/SPEAKER/speech.wav, as `vchub train --data` reads them.
"""

import argparse
from functools import partial
from multiprocessing import Pool
from pathlib import Path

import torch
from torch import Tensor

from vchub.audio import Audio, Recording, list_audio_files
from vchub.dsp.constants import HOP_LENGTH, SAMPLE_RATE
from vchub.dsp.loudness import SILENT_RMS, compute_frame_power, detect_active_frames, normalize_rms
from vchub.dsp.mel import compute_log_mel
from vchub.errors import VchubError
from vchub.models.speaker_encoder import load_speaker_encoder

MIN_CLIP_FRAMES = 100
MARGIN_FRAMES = 14
NOISE_QUANTILE = 0.08
CLIPPING_LEVEL = 0.98
MAX_CLIPPED_FRACTION = 3e-4
LOW_BANDS = slice(8, 42)  # 0.2 to 1 kHz.
HIGH_BANDS = slice(108, 122)  # 5 to 7 kHz.
MAX_LOG_SPECTRAL_TILT = 5.0
MIN_SPEAKER_SIMILARITY = 0.45
OUTPUT_GAIN = 0.5  # Headroom, since normalized speech can exceed 1.


def read_clip(path: Path, min_snr_db: float) -> Tensor | None:
    """Return a clip's trimmed and normalized waveform, or None if it is unusable."""
    try:
        waveform = torch.from_numpy(Recording(path).read_mono(SAMPLE_RATE).samples)
    except VchubError:
        return None
    power = compute_frame_power(waveform)
    if len(power) < MIN_CLIP_FRAMES or power.max() < SILENT_RMS**2:
        return None
    is_active = detect_active_frames(power)
    first, last = is_active.nonzero()[[0, -1], 0].tolist()
    noise_power = power[max(0, first - 30) : last + 30].quantile(NOISE_QUANTILE)
    snr_db = 10 * (power[is_active].mean() / noise_power).log10()
    is_clipped = (waveform.abs() > CLIPPING_LEVEL).float().mean() > MAX_CLIPPED_FRACTION
    if snr_db < min_snr_db or is_clipped:
        return None
    start, stop = max(0, first - MARGIN_FRAMES), min(len(power), last + MARGIN_FRAMES)
    return normalize_rms(waveform[start * HOP_LENGTH : stop * HOP_LENGTH])


def write_speaker(directory: Path, output_directory: Path, min_snr_db: float) -> float:
    """Write the usable clips of one speaker, and return their duration in seconds."""
    torch.set_num_threads(1)
    encoder = load_speaker_encoder(torch.device("cpu"))
    clips, embeddings = [], []
    for path in list_audio_files(directory):
        if (clip := read_clip(path, min_snr_db)) is None:
            continue
        log_mel = compute_log_mel(clip)
        spectrum = 0.5 * (2 * log_mel).logsumexp(0)
        if spectrum[LOW_BANDS].mean() - spectrum[HIGH_BANDS].mean() <= MAX_LOG_SPECTRAL_TILT:
            clips.append(clip)
            embeddings.append(encoder(log_mel[:300]))
    if not clips:
        return 0
    similarities = torch.stack(embeddings) @ torch.stack(embeddings).T
    is_same_speaker = similarities[similarities.sum(1).argmax()] > MIN_SPEAKER_SIMILARITY
    waveform = torch.cat([clips[index] for index in is_same_speaker.nonzero()[:, 0]])
    audio = Audio((OUTPUT_GAIN * waveform).clamp(-1, 1).numpy(), SAMPLE_RATE)
    audio.save(output_directory / directory.name / "speech.wav")
    return audio.seconds


def main() -> None:
    """Process every speaker of the input directories."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", type=Path, nargs="+", metavar="DIRECTORY")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="OUTPUT_DIRECTORY")
    parser.add_argument("--min-snr-db", type=float, default=28)
    arguments = parser.parse_args()
    write = partial(
        write_speaker, output_directory=arguments.output, min_snr_db=arguments.min_snr_db
    )
    with Pool() as pool:
        for input_directory in arguments.inputs:
            durations = pool.map(write, sorted(input_directory.iterdir()), 4)
            speaker_count = sum(duration > 0 for duration in durations)
            print(f"{input_directory}: {speaker_count} speakers, {sum(durations) / 3600:.1f} hours")


if __name__ == "__main__":
    main()
