"""Reading `training.json`, which records how the weights beside it were trained."""

import json
from typing import Any

from vchub.errors import VchubError, translate_os_errors
from vchub.utils.hub import fetch_model_file

RECORD_FILENAME = "training.json"
SPEAKER_KEYS = ("training_speakers", "held_out_speakers")


def read_training_record(weights: str, *required_keys: str) -> dict[str, Any] | None:
    """Return the record in the directory or hub repository `weights`, or None if there is none.

    Raises:
        VchubError: The record is not a JSON object, lacks one of `required_keys`, or has a
            `recipe` that is not an object or `SPEAKER_KEYS` that are not lists of strings.
    """
    try:
        path = fetch_model_file(weights, RECORD_FILENAME)
    except VchubError:
        return None
    try:
        with translate_os_errors("read", path):
            record = json.loads(path.read_bytes())
        _validate_record(record, required_keys)
    except ValueError as error:
        raise VchubError(
            f"Cannot use {path}: it is damaged ({error}). Restore it from the training run."
        ) from error
    return record


def _validate_record(record: object, required_keys: tuple[str, ...]) -> None:
    if not isinstance(record, dict):
        raise ValueError("it is not a JSON object")
    if missing_keys := [key for key in required_keys if key not in record]:
        raise ValueError(f"the key {missing_keys[0]} is missing")
    if not isinstance(record.get("recipe", {}), dict):
        raise ValueError("recipe is not a JSON object")
    for key in SPEAKER_KEYS:
        names = record.get(key, [])
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise ValueError(f"{key} is not a list of strings")
