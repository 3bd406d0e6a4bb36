"""Benchmarks of live conversion: clicks, noise in pauses, browser latency and memory growth.

uv run --group test benchmarks/streaming.py CASES.csv [--rooms DIR] [--minutes 60]
"""

import argparse
import itertools
import re
import shutil
import tempfile
from pathlib import Path

import numpy as np
import psutil
import torch
from app_client import run_server
from playwright.sync_api import sync_playwright

import vchub
from vchub.audio import Recording
from vchub.dsp.augmentation import NoiseAndRirSampler, add_noise
from vchub.dsp.constants import SAMPLE_RATE
from vchub.dsp.loudness import compute_frame_power
from vchub.evaluation.cases import Case, read_cases

CHUNK_SAMPLES = 320
BOUNDARY_SAMPLES = 8  # On each side of a chunk boundary.
SNR_DB = 10
PAUSE_THRESHOLD_DB = -30  # Relative to the 95th percentile of frame power.
PAUSE_MARGIN_FRAMES = 5
ROUND_TRIP_READING_COUNT = 40


def read_source(case: Case) -> np.ndarray:
    """Return the case's source as mono samples at SAMPLE_RATE."""
    return Recording(case.source).read_mono(SAMPLE_RATE).samples


def stream_samples(samples: np.ndarray, case: Case) -> np.ndarray:
    """Convert `samples` to the case's reference voice through a live stream."""
    stream = vchub.open_stream(case.clips["reference"])
    return np.concatenate([stream.push(samples), stream.flush()])


def measure_clicks(cases: list[Case]) -> None:
    """Compare the output's second difference at chunk boundaries with that at chunk centers."""
    curvatures = []
    for case in cases:
        output = stream_samples(read_source(case), case)
        curvature = np.abs(np.diff(output, 2, prepend=0, append=0)) / output.std()
        chunk_count = len(curvature) // CHUNK_SAMPLES
        curvatures.append(curvature[: chunk_count * CHUNK_SAMPLES].reshape(-1, CHUNK_SAMPLES))
    rolled = np.roll(np.concatenate(curvatures), BOUNDARY_SAMPLES, axis=1)
    boundaries = rolled[:, : 2 * BOUNDARY_SAMPLES]
    centers = rolled[:, CHUNK_SAMPLES // 2 : CHUNK_SAMPLES // 2 + 2 * BOUNDARY_SAMPLES]
    tail_ratio = np.percentile(boundaries, 99.9) / np.percentile(centers, 99.9)
    print(
        "Second difference, chunk boundaries over centers: "
        f"mean {boundaries.mean() / centers.mean():.2f}, 99.9th percentile {tail_ratio:.2f}"
    )


def measure_pause_noise(cases: list[Case], rooms_directory: Path | None) -> None:
    """Measure how conversion changes the level of background noise in pauses."""
    noise_sampler = NoiseAndRirSampler(rooms_directory)
    rng = np.random.default_rng(1)
    gains_db = []
    for case in cases:
        clean = torch.from_numpy(np.pad(read_source(case), SAMPLE_RATE // 2))
        noisy = add_noise(clean, noise_sampler.sample_noise(len(clean), rng), SNR_DB)
        output = torch.from_numpy(stream_samples(noisy.numpy(), case))
        clean_power = compute_frame_power(clean)
        local_max_power = torch.nn.functional.max_pool1d(
            clean_power[None], 2 * PAUSE_MARGIN_FRAMES + 1, stride=1, padding=PAUSE_MARGIN_FRAMES
        )[0]
        is_pause = local_max_power < clean_power.quantile(0.95) * 10 ** (PAUSE_THRESHOLD_DB / 10)
        output_power = compute_frame_power(output)[is_pause].mean()
        input_power = compute_frame_power(noisy)[is_pause].mean()
        gains_db.append(10 * (output_power / input_power).log10())
    print(
        f"Pauses at {SNR_DB} dB SNR change by {np.median(gains_db):.0f} dB "
        f"(at worst {max(gains_db):.0f})"
    )


def measure_round_trip(case: Case) -> None:
    """Read the Streaming tab's round-trip latency in Chromium, with a file as the microphone."""
    with (
        tempfile.TemporaryDirectory() as directory_name,
        run_server(Path(directory_name)) as server,
        sync_playwright() as playwright,
    ):
        microphone_path = vchub.read_audio(case.source).save(server.directory / "microphone.wav")
        flags = [
            "--use-fake-ui-for-media-stream",
            "--use-fake-device-for-media-stream",
            f"--use-file-for-fake-audio-capture={microphone_path}",
        ]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        page = browser.new_page()
        page.goto(server.url)
        page.get_by_role("tab", name="Streaming").click()
        page.get_by_role("button", name="British woman", exact=True).click()
        page.locator("#streaming-voice").get_by_label("Clear").wait_for()
        page.click("[data-part=start]")
        latency_label = page.get_by_text("Round trip")
        latency_label.wait_for()
        round_trips_ms = []
        for _ in range(ROUND_TRIP_READING_COUNT):
            page.wait_for_timeout(500)
            round_trips_ms.append(int(re.findall(r"\d+", latency_label.inner_text())[0]))
    print(
        f"Round trip in Chromium: median {np.median(round_trips_ms):.0f} ms, "
        f"longest {max(round_trips_ms)} ms"
    )


def measure_long_stream(cases: list[Case], duration_minutes: int) -> None:
    """Print the memory use and latency of one long stream at intervals."""
    samples = np.concatenate([read_source(case) for case in cases])
    chunk_count = len(samples) // CHUNK_SAMPLES
    chunks = itertools.cycle(samples[: chunk_count * CHUNK_SAMPLES].reshape(-1, CHUNK_SAMPLES))
    stream = vchub.open_stream(cases[0].clips["reference"])
    for minute in range(1, duration_minutes + 1):
        for chunk in itertools.islice(chunks, 60 * SAMPLE_RATE // CHUNK_SAMPLES):
            stream.push(chunk)
        if minute == 5 or minute % 20 == 0:
            memory_mb = psutil.Process().memory_info().rss / 1e6
            print(
                f"Minute {minute}: {memory_mb:.0f} MB, {stream.buffered_samples} samples buffered. "
                f"{stream.latency}",
                flush=True,
            )


def main() -> None:
    """Run all the benchmarks, or the group that `--only` names."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path)
    parser.add_argument("--rooms", type=Path)
    parser.add_argument("--minutes", type=int, default=60)
    parser.add_argument("--only", choices=["sound", "browser", "long"])
    arguments = parser.parse_args()
    cases = read_cases(arguments.cases, needs_reference=True)
    if arguments.only in (None, "sound"):
        measure_clicks(cases[::4])
        measure_pause_noise(cases[::2], arguments.rooms)
    if arguments.only in (None, "browser"):
        measure_round_trip(cases[0])
    if arguments.only in (None, "long"):
        measure_long_stream(cases, arguments.minutes)


if __name__ == "__main__":
    main()
