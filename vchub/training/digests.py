"""Digests of training inputs, so that a run does not resume after one of them has changed.

They cover contents and file names. Moving an input or changing its timestamps keeps its digest.
"""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from vchub.audio import list_audio_files
from vchub.manifests.keywords import read_keywords
from vchub.models.weights import WEIGHTS_FILENAME
from vchub.nn.checkpoints import read_tensors
from vchub.training.corpus import Corpus, read_corpus, read_training_rows
from vchub.utils.files import compute_digest, compute_file_digest
from vchub.utils.hub import fetch_model_file


def digest_corpus(data_path: Path) -> str:
    """Hash the speakers and clips of anything that `read_corpus` accepts."""
    return digest_corpus_clips(read_corpus(data_path))


def digest_corpus_clips(corpus: Corpus) -> str:
    """Hash the speakers and clips of a corpus that has been read."""
    return compute_digest({speaker: _digest_files(paths) for speaker, paths in corpus.items()})


def digest_label_table(table_path: Path) -> str:
    """Hash the fields and clips of the training rows, regardless of row order and file format."""
    row_digests = [
        compute_digest(row.fields | {"path": _digest_files([row.get_path("path")])})
        for row in read_training_rows(table_path, label_columns=())
    ]
    return compute_digest(sorted(row_digests))


def digest_keywords(path: Path) -> str:
    """Hash the parsed contents of the speakers' keyword tables."""
    return compute_digest(read_keywords(path))


def digest_audio_directory(directory: Path) -> str:
    """Hash the relative paths and the contents of the audio files under `directory`."""
    paths = list_audio_files(directory)
    relative_paths = [path.relative_to(directory).parts for path in paths]
    return compute_digest(relative_paths, _digest_files(paths))


def digest_weights(weights: str | os.PathLike[str]) -> str:
    """Hash the tensors, and not the metadata, of a weights directory or hub repository."""
    tensors, _ = read_tensors(fetch_model_file(os.fspath(weights), WEIGHTS_FILENAME))
    digest = hashlib.sha256()
    for key in sorted(tensors):
        digest.update(key.encode() + tensors[key].float().numpy().tobytes())
    return digest.hexdigest()


def _digest_files(paths: Iterable[Path]) -> list[tuple[str, str]]:
    """Pair each file's name with its digest, which is empty if training would skip it unread."""
    return [
        (path.name, compute_file_digest(path) if os.access(path, os.R_OK) else "") for path in paths
    ]
