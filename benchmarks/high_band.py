"""Measure the level from 8 to 11 kHz in copy synthesis of full-band speech.

Each speaker's first full-band clip is vocoded from its 16 kHz mel and F0, and compared with the
recording: with the vocoder's prediction alone, and corrected from the speaker's second such clip.
"""

import argparse
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from scipy.signal import welch

from vchub.api.high_band import correct_high_band
from vchub.api.reference import extract_reference_speech
from vchub.audio import Audio, Recording
from vchub.dsp.constants import OUTPUT_SAMPLE_RATE, SAMPLE_RATE
from vchub.dsp.mel import compute_log_mel
from vchub.errors import VchubError
from vchub.models.resynthesis import analyze_audio, resynthesize_audio
from vchub.utils.progress import ignore_progress

MEASURED_BAND_HZ = (8000, 11_000)
# A clip is full-band if its level in the second band is within this limit of that in the first.
BANDWIDTH_TEST_BANDS_HZ = ((6000, 7000), (10_000, 11_000))
MAX_ROLLOFF_DB = 25


def measure_band_level_db(audio: Audio, band_hz: tuple[int, int]) -> float:
    """Return the power of the whole clip within `band_hz`, in dBFS."""
    frequencies_hz, density = welch(audio.samples, audio.rate, nperseg=1024)
    is_in_band = (frequencies_hz >= band_hz[0]) & (frequencies_hz < band_hz[1])
    return float(10 * np.log10(density[is_in_band].sum() * frequencies_hz[1] + 1e-20))


def read_full_band_clips(speaker_directory: Path) -> Iterator[Audio]:
    """Yield the full-band clips that are valid references, in name order, at 24 kHz."""
    for path in sorted(speaker_directory.iterdir()):
        audio = Recording(path).read_mono(OUTPUT_SAMPLE_RATE)
        lower_db, upper_db = (
            measure_band_level_db(audio, band) for band in BANDWIDTH_TEST_BANDS_HZ
        )
        if lower_db - upper_db >= MAX_ROLLOFF_DB:
            continue
        try:
            extract_reference_speech([audio], lambda: None)
        except VchubError:
            continue
        yield audio


def measure_errors_db(clip: Audio, reference: Audio) -> tuple[float, float]:
    """Return the level error of the copy synthesis of `clip`, without and with `reference`."""
    source = clip.resample(SAMPLE_RATE)
    waveform, f0_hz = analyze_audio(source, torch.device("cpu"), ignore_progress)
    output = resynthesize_audio(compute_log_mel(waveform), f0_hz, source, 0, ignore_progress)
    expected_db = measure_band_level_db(clip, MEASURED_BAND_HZ)
    predicted_db = measure_band_level_db(output, MEASURED_BAND_HZ)
    correct_high_band(output, [reference], lambda: None)
    return predicted_db - expected_db, measure_band_level_db(output, MEASURED_BAND_HZ) - expected_db


def main() -> None:
    """Print statistics of the errors over the speakers."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="has a subdirectory of clips for each speaker")
    parser.add_argument("--speakers", type=int, default=40, help="the most speakers to measure")
    arguments = parser.parse_args()
    directories = sorted(path for path in arguments.data.iterdir() if path.is_dir())
    clip_lists = (list(islice(read_full_band_clips(path), 2)) for path in directories)
    pairs = islice((clips for clips in clip_lists if len(clips) == 2), arguments.speakers)
    errors_db = np.array([measure_errors_db(*pair) for pair in pairs])
    if not len(errors_db):
        parser.error(f"no subdirectory of {arguments.data} has two full-band clips")
    print(f"Level error from 8 to 11 kHz, over {len(errors_db)} speakers:")
    for label, errors in zip(("prediction", "with a reference"), errors_db.T, strict=True):
        magnitudes = np.abs(errors)
        print(
            f"{label}: mean absolute {magnitudes.mean():.1f} dB, "
            f"median {np.median(magnitudes):.1f}, "
            f"maximum {magnitudes.max():.1f}, bias {errors.mean():+.1f}"
        )


if __name__ == "__main__":
    main()
