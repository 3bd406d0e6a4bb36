"""The resume key of a generation job."""

from pathlib import Path

import vchub
from vchub.evaluation.generation.job import (
    UNHASHED_SUBPACKAGES,
    GenerationJob,
    list_hashed_package_files,
)
from vchub.registry import find_card
from vchub.tasks import Task


def compute_resume_key(task, **options):
    job = GenerationJob.create(find_card("myna"), task, options, None, "cpu")
    return job.build_system_entry()["key"]


def test_resume_key_hashes_every_subpackage_that_affects_outputs():
    package_directory = Path(vchub.__file__).parent
    paths = [path.relative_to(package_directory) for path in list_hashed_package_files()]
    hashed_names = {path.parts[0] for path in paths}
    assert {"api", "audio", "dsp", "models", "music", "nn", "systems", "text"} <= hashed_names
    assert Path("systems", "prosody_shift.json") in paths
    for name in UNHASHED_SUBPACKAGES:
        assert (package_directory / name).is_dir()
        assert name not in hashed_names


def test_resume_key_depends_on_options_and_singing():
    default_key = compute_resume_key(Task.ZERO_SHOT)
    assert compute_resume_key(Task.ZERO_SHOT) == default_key
    assert compute_resume_key(Task.ZERO_SHOT, semitones=2) != default_key
    assert compute_resume_key(Task.SINGING_CONVERSION) != default_key
