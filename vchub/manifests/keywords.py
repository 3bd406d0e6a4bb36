"""Speaker keyword annotations in the LibriTTS-P format: `83|very feminine,slightly clear`."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import dropwhile
from pathlib import Path

from vchub.errors import VchubError
from vchub.manifests.line_formats import enumerate_nonblank_lines
from vchub.manifests.row import Row
from vchub.manifests.table import read_table

ADVERB_STRENGTHS = {"slightly": 0.5, "very": 1.5}
DEFAULT_STRENGTH = 1.0


def read_keywords(path: Path) -> dict[str, dict[str, float]]:
    """Return the strength of each keyword by speaker, averaged over the speaker's annotations.

    Args:
        path: One annotator's file, or a directory of `.csv` files. A keyword that an annotator
            omits counts as strength 0.
    """
    file_paths = sorted(path.glob("[!.]*.[cC][sS][vV]")) if path.is_dir() else [path]
    if not file_paths:
        raise VchubError(f"Cannot use {path}: it has no .csv files of keywords.", path=path)
    annotations_by_speaker = defaultdict(list)
    for file_path in file_paths:
        for row in read_table(file_path, ["speaker"], parser=_parse_keyword_lines):
            strengths = dict(map(_parse_keyword, row.fields["keywords"].split(",")))
            annotations_by_speaker[row.fields["speaker"]].append(strengths)
    return {
        speaker: _average_strengths(annotations)
        for speaker, annotations in annotations_by_speaker.items()
    }


def _average_strengths(annotations: list[dict[str, float]]) -> dict[str, float]:
    keywords = [keyword for strengths in annotations for keyword in strengths if keyword]
    return {
        keyword: sum(strengths.get(keyword, 0) for strengths in annotations) / len(annotations)
        for keyword in keywords
    }


def _parse_keyword_lines(path: Path, text: str) -> Iterator[Row]:
    # Lines above the first record are a title.
    lines = dropwhile(lambda entry: "|" not in entry[1], enumerate_nonblank_lines(text))
    for line_number, line in lines:
        # A spreadsheet may have added quotation marks and changed the delimiter.
        speaker, separator, keywords = re.sub(r"[;\t]", ",", line.replace('"', "")).partition("|")
        speaker = speaker.strip(", \r")
        if separator and "," not in speaker:
            yield Row(path, line_number, {"speaker": speaker, "keywords": keywords.lower()})
        elif speaker:
            yield Row(path, line_number, {}, "it is not like 83|very feminine,slightly clear")


def _parse_keyword(phrase: str) -> tuple[str, float]:
    """Split a phrase such as "very feminine" into the keyword and its strength."""
    phrase = " ".join(phrase.split())
    adverb, _, keyword = phrase.partition(" ")
    if adverb in ADVERB_STRENGTHS:
        return keyword, ADVERB_STRENGTHS[adverb]
    return phrase, DEFAULT_STRENGTH
