"""In-memory patches for malformed files that FFmpeg would misread, and warnings about repairs."""

import logging
import mmap
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from vchub.errors import UnusableAudioError

# The data sizes that FFmpeg, SoX, eSpeak and arecord write to a pipe, where the size is unknown.
PLACEHOLDER_SIZES = frozenset({0xFFFF_FFFF, 0x7FFF_FFFF, 0x7FFF_F000, 0x8000_0000})
MAX_PADDING_BYTES = 4096
MAX_TRAILING_METADATA_BYTES = 1 << 20
RF64_DATA_SIZE_OFFSET = 28
RIFF_HEADER_BYTES = 12
CHUNK_HEADER_BYTES = 8  # A four-character ID and a 32-bit size.
ID3V2_HEADER_BYTES = 10
OGG_HEADER_BYTES = 27
MATROSKA_UNKNOWN_SIZE = 256**7 - 1
MATROSKA_SEGMENT = re.compile(rb"\x18\x53\x80\x67\x01(.{7})", re.DOTALL)  # Its id and 8-byte size.
CHUNK_ID = re.compile(rb"[ -~]{4}")
METADATA_START = re.compile(rb"LIST....(?:INFO|adtl)|(?:id3|ID3) ....ID3", re.DOTALL)
# A header and the id of its first frame: too specific to occur in compressed audio by chance.
ID3V2_TAG = re.compile(rb"ID3[\x02-\x04]\x00.([\x00-\x7f]{4})[A-Z][A-Z0-9]{2}", re.DOTALL)
# 128 bytes with padded artist and album fields, before another tag or a frame's sync word.
ID3V1_TAG = re.compile(rb"TAG.{59}[\0 ].{29}[\0 ].{35}(?=ID3|\xff[\xe0-\xff])", re.DOTALL)

logger = logging.getLogger(__name__)
_collected_warnings: ContextVar[list[str] | None] = ContextVar("collected_warnings", default=None)


class RepairKind(Enum):
    """A defect that the reader works around. A recording warns once for each kind."""

    TRUNCATED_FILE = auto()
    SHORTER_THAN_DECLARED = auto()
    LONGER_THAN_DECLARED = auto()
    DAMAGED_PACKET = auto()
    TIMESTAMP_GAP = auto()
    NON_FINITE_SAMPLES = auto()
    FORMAT_CHANGE = auto()
    SILENT_DEFAULT_TRACK = auto()


# Repairs that recover all the audio.
LOSSLESS_REPAIRS = frozenset(
    {RepairKind.LONGER_THAN_DECLARED, RepairKind.FORMAT_CHANGE, RepairKind.SILENT_DEFAULT_TRACK}
)


@dataclass(frozen=True)
class Patch:
    """Bytes to overwrite before a file is decoded, and a warning about the file, if any."""

    replacements: dict[int, bytes] = field(default_factory=dict)  # By offset in the file.
    warning: str = ""


class _Chunk(NamedTuple):
    """A RIFF or AIFF chunk. `offset` and `size` describe its payload."""

    id: bytes
    offset: int
    size: int


@contextmanager
def collect_warnings() -> Iterator[list[str]]:
    """Append this thread's audio warnings to the yielded list, once each, and do not log them."""
    messages: list[str] = []
    with _collected_warnings.set(messages):
        yield messages


def report_warning(message: str) -> None:
    """Add `message` to the list of the enclosing `collect_warnings`, or else log it."""
    messages = _collected_warnings.get()
    if messages is None:
        logger.warning("Warning: %s", message)
    elif message not in messages:
        messages.append(message)


def find_patch(contents: mmap.mmap, format_name: str) -> Patch:
    """Check the structure of a file, whose container FFmpeg identified as `format_name`.

    Raises:
        UnusableAudioError: If it is a concatenation of several WAV or AIFF files.
    """
    if format_name == "mp3":
        return Patch({start: bytes(stop - start) for start, stop in _find_inner_tags(contents)})
    if format_name in ("wav", "aiff") and contents[:4] in (b"RIFF", b"RF64", b"BW64", b"FORM"):
        return _find_data_size_patch(contents)
    if (format_name == "ogg" and _is_ogg_truncated(contents)) or (
        format_name.startswith("matroska") and _is_matroska_truncated(contents)
    ):
        return Patch(warning="it is truncated; all that it holds was read")
    return Patch()


def _is_ogg_truncated(contents: mmap.mmap) -> bool:
    """Return whether the last page is shorter than its segment table says."""
    table_offset = contents.rfind(b"OggS\0") + OGG_HEADER_BYTES
    if table_offset > len(contents):
        return True
    payload_offset = table_offset + contents[table_offset - 1]
    return payload_offset + sum(contents[table_offset:payload_offset]) > len(contents)


def _is_matroska_truncated(contents: mmap.mmap) -> bool:
    """Return whether the segment is shorter than it declares. Live recordings declare no size."""
    if not (match := MATROSKA_SEGMENT.search(contents, 0, 1024)):
        return False
    size = int.from_bytes(match[1])
    return size != MATROSKA_UNKNOWN_SIZE and match.end() + size > len(contents)


def _find_inner_tags(contents: mmap.mmap) -> Iterator[tuple[int, int]]:
    """Yield the byte ranges of the ID3 tags between concatenated MP3 files.

    The decoder skips zeros, but not cover art.
    """
    yield from (match.span() for match in ID3V1_TAG.finditer(contents))
    offset = 0
    while match := ID3V2_TAG.search(contents, offset):
        # A synchsafe integer: 7 bits in each byte.
        size = sum(byte << 7 * index for index, byte in enumerate(reversed(match[1])))
        offset = min(match.start() + ID3V2_HEADER_BYTES + size, len(contents))
        if match.start():
            yield match.start(), offset


def _find_data_size_patch(contents: mmap.mmap) -> Patch:
    """Compare the size of a WAV's or an AIFF's audio chunk with the size of the file."""
    size_format, data_id = (">I", b"SSND") if contents[:4] == b"FORM" else ("<I", b"data")
    chunks = _iterate_chunks(contents, RIFF_HEADER_BYTES, size_format)
    if not (data_chunk := next((chunk for chunk in chunks if chunk.id == data_id), None)):
        return Patch()
    _, start, declared_size = data_chunk
    size_offset = start - 4
    patch_format = size_format
    if contents[12:16] == b"ds64":
        size_offset = RF64_DATA_SIZE_OFFSET
        patch_format = "<Q"
        (declared_size,) = struct.unpack_from(patch_format, contents, size_offset)
    end = start + declared_size
    if end <= len(contents) and _has_only_metadata(contents, end, size_format):
        return Patch()
    metadata = METADATA_START.search(
        contents, max(end, len(contents) - MAX_TRAILING_METADATA_BYTES)
    )
    actual_size = (metadata.start() if metadata else len(contents)) - start
    warning = (
        f"its header declares {declared_size:,} bytes of audio, but it holds {actual_size:,}; "
        "all of those were read"
    )
    if declared_size in PLACEHOLDER_SIZES:
        warning = ""
    if actual_size <= declared_size:
        return Patch(warning=warning)
    max_size = 256 ** struct.calcsize(patch_format) - 1  # To FFmpeg, "until the end of the file".
    return Patch({size_offset: struct.pack(patch_format, min(actual_size, max_size))}, warning)


def _has_only_metadata(contents: mmap.mmap, offset: int, size_format: str) -> bool:
    """Return whether chunks, tags or padding follow `offset`, and not more samples."""
    remainder = contents[offset : offset + MAX_PADDING_BYTES]
    is_padding = len(remainder) < MAX_PADDING_BYTES and not any(remainder)
    if len(remainder) < CHUNK_HEADER_BYTES or is_padding:
        return True
    # Not every writer pads a chunk of odd size.
    for start in {offset, offset + offset % 2}:
        chunks = list(_iterate_chunks(contents, start, size_format))
        if any(chunk.id == contents[:4] for chunk in chunks):
            raise UnusableAudioError("it is several files concatenated; join them in an editor")
        if contents[start : start + 8].startswith((b"ID3", b"TAG", b"APETAGEX", b"LIST")):
            return True
        if chunks and chunks[0].offset + chunks[0].size <= len(contents):
            return True
    return False


def _iterate_chunks(contents: mmap.mmap, offset: int, size_format: str) -> Iterator[_Chunk]:
    """Yield the consecutive chunks that start at `offset`."""
    while offset + CHUNK_HEADER_BYTES <= len(contents):
        chunk_id = CHUNK_ID.match(contents, offset)
        if not chunk_id:
            return
        (size,) = struct.unpack_from(size_format, contents, offset + 4)
        yield _Chunk(chunk_id[0], offset + CHUNK_HEADER_BYTES, size)
        offset += CHUNK_HEADER_BYTES + size + size % 2
