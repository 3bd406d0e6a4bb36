"""Small cases tables and output directories for the tests of `run`, `score` and `bench`."""

import contextlib
import csv
import os
from unittest import mock

from tests.helpers.audio import REFERENCE_PATH, SOURCE_PATH
from tests.helpers.plugins import write_plugin_file, write_script
from vchub import Audio, add_plugins, read_audio
from vchub.evaluation.scoring import inference

CLIP_SECONDS = 1.5
COPY_CHECKPOINT_CODE = "shutil.copy('checkpoint.wav', sys.argv[2])"


def write_clip(path, start_seconds=0.3, recording=SOURCE_PATH):
    """Write `CLIP_SECONDS` of `recording`."""
    audio = read_audio(recording)
    samples = audio.samples[int(start_seconds * audio.rate) :][: int(CLIP_SECONDS * audio.rate)]
    return Audio(samples, audio.rate).save(path)


def write_rows(path, rows):
    """Write dictionaries as a CSV table."""
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def read_rows(path):
    """Read a CSV table as dictionaries."""
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def write_cases(directory, case_count=2, **columns):
    """Write `cases.csv`, with a short source and reference. `columns` add or replace fields."""
    write_clip(directory / "source.wav")
    write_clip(directory / "reference.wav", recording=REFERENCE_PATH)
    fields = {"source": "source.wav", "reference": "reference.wav", "language": "en"} | columns
    rows = [{"id": f"case{index}", **fields} for index in range(case_count)]
    return write_rows(directory / "cases.csv", rows)


def write_outputs(directory, case_count=2, start_seconds=0.5, step_seconds=0.1):
    """Write a different clip for each case."""
    directory.mkdir(exist_ok=True)
    for index in range(case_count):
        write_clip(directory / f"case{index}.wav", start_seconds + index * step_seconds)
    return directory


def register_checkpoint_plugin(directory):
    """Register `mine`, whose output is a copy of a file that its command line does not name."""
    write_clip(directory / "checkpoint.wav")
    command = write_script(directory, "mine", COPY_CHECKPOINT_CODE, "{source}", "{output}")
    add_plugins(write_plugin_file(directory, mine={"command": command}))


@contextlib.contextmanager
def record_judge_requests():
    """Yield a list that receives the filename and judge count of each clip that is judged."""
    recorded_requests = []
    judge_clips = inference.judge_clips

    def record_and_judge(requests, *arguments):
        for request in requests:
            recorded_requests.append((os.path.basename(request.file.path), len(request.judges)))
        return judge_clips(requests, *arguments)

    with mock.patch.object(inference, "judge_clips", record_and_judge):
        yield recorded_requests
