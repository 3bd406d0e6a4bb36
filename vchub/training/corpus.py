"""Reading training corpora and label tables, and selecting the validation speakers."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from vchub.audio import list_audio_files
from vchub.errors import VchubError
from vchub.manifests import Row, read_table
from vchub.utils.strings import format_count

INDEX_FILENAME = "index.csv"
MIN_SPEAKER_COUNT = 2
MIN_SPEAKER_SECONDS = 4
SPEAKERS_PER_VALIDATION_SPEAKER = 40
MAX_VALIDATION_SPEAKERS = 40
NON_TRAINING_SPLITS = ("test", "dev", "val", "valid", "validation", "eval", "evaluation")

type Corpus = dict[str, list[Path]]  # Each speaker's clips.


def read_corpus(data_path: Path) -> Corpus:
    """List the clips of each speaker, both in sorted order.

    Args:
        data_path: A table with the columns `path` and `speaker`, a directory with such a table
            named `index.csv`, or a directory with a subdirectory for each speaker.

    Raises:
        VchubError: A clip has no speaker, or there are fewer than `MIN_SPEAKER_COUNT` speakers.
    """
    if (data_path / INDEX_FILENAME).is_file():
        data_path = data_path / INDEX_FILENAME
    corpus: Corpus = defaultdict(list)
    if data_path.is_dir():
        for path in list_audio_files(data_path):
            if path.parent == data_path:
                raise VchubError(
                    f"Cannot train on {data_path}: {path.name} is not inside a speaker's directory."
                )
            corpus[path.relative_to(data_path).parts[0]].append(path)
    else:
        for row in read_table(data_path, ("path", "speaker"), path_columns={"path"}):
            corpus[row.fields["speaker"]].append(row.get_path("path"))
    if len(corpus) < MIN_SPEAKER_COUNT:
        raise VchubError(
            f"Cannot train on {data_path}: it has {format_count(len(corpus), 'speaker')}, "
            f"and at least {MIN_SPEAKER_COUNT} are needed."
        )
    return {speaker: sorted(paths) for speaker, paths in sorted(corpus.items())}


def read_training_rows(
    table_path: Path,
    label_columns: Sequence[str],
    validate_row: Callable[[Row], list[str]] | None = None,
) -> list[Row]:
    """Read a label table, without the rows whose `split` is one of `NON_TRAINING_SPLITS`.

    Args:
        table_path: The table, or a directory that holds it as `index.csv`.
        label_columns: The required columns besides `path` and `speaker`.
        validate_row: Returns a row's error messages.

    Raises:
        VchubError: The table is invalid, or has no training row.
    """
    if table_path.is_dir():
        table_path = table_path / INDEX_FILENAME
    rows = read_table(table_path, ("path", "speaker", *label_columns), {"path"}, validate_row)
    training_rows = [
        row for row in rows if row.fields.get("split", "").lower() not in NON_TRAINING_SPLITS
    ]
    if not training_rows:
        raise VchubError(
            f"Cannot train on {table_path}: its split column leaves no row for training."
        )
    return training_rows


def select_validation_speakers(seconds_by_speaker: Mapping[str, float]) -> set[str]:
    """Hold out one speaker in 40, deterministically, from the half with the most speech.

    A corpus of fewer than 40 speakers holds out only its smallest usable one.

    Raises:
        VchubError: Fewer than `MIN_SPEAKER_COUNT` speakers have `MIN_SPEAKER_SECONDS` of speech.
    """
    ranked_names = sorted(seconds_by_speaker, key=lambda name: (-seconds_by_speaker[name], name))
    usable_names = [
        name for name in ranked_names if seconds_by_speaker[name] >= MIN_SPEAKER_SECONDS
    ]
    if len(usable_names) < MIN_SPEAKER_COUNT:
        subject = f"only {usable_names[0]}" if usable_names else "none"
        raise VchubError(
            f"Cannot train: {MIN_SPEAKER_COUNT} speakers need {MIN_SPEAKER_SECONDS} seconds of "
            f"speech each, and {subject} has that much."
        )
    count = min(MAX_VALIDATION_SPEAKERS, len(ranked_names) // SPEAKERS_PER_VALIDATION_SPEAKER)
    if count == 0:
        return {usable_names[-1]}
    candidates = usable_names[: min(len(ranked_names) // 2, len(usable_names) - 1)]
    candidates.sort(key=lambda name: hashlib.sha256(name.encode()).digest())
    return set(candidates[:count])
