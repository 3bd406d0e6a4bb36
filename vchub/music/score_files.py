"""Reading of a score file, with format detection and size limits."""

import io
import zipfile
import zlib
from pathlib import Path
from xml.etree import ElementTree

from vchub.errors import ErrorCode, VchubError, translate_os_errors
from vchub.manifests import decode_text
from vchub.music.melody import check_verse, extract_melody
from vchub.music.midi import parse_midi
from vchub.music.musicxml import parse_musicxml
from vchub.music.song import Song
from vchub.music.text_notation import parse_text_notation

SCORE_SUFFIXES = (".mid", ".midi", ".kar", ".musicxml", ".xml", ".mxl", ".txt")
MAX_XML_BYTES = 10_000_000  # Before and after decompression.
MAX_MIDI_OR_TEXT_BYTES = 500_000  # These formats take far fewer bytes per note.
XML_PREFIX_BYTES = b"\xef\xbb\xbf\xff\xfe\0 \t\r\n"  # Byte order marks and white space.
# What mido, zipfile and the parsers raise for a malformed file.
PARSE_ERRORS = (
    *(ArithmeticError, EOFError, LookupError, OSError, RuntimeError, SyntaxError, ValueError),
    *(zipfile.BadZipFile, zlib.error),
)


def read_score(
    path: Path,
    track: int | str | None = None,
    verse: int | None = None,
    use_embedded_lyrics: bool = True,
) -> tuple[Song, str]:
    """Read the melody of a MIDI, MusicXML or text notation file. The contents select the format.

    Args:
        path: The score.
        track: The name or number of the melody's part. None detects it.
        verse: One verse, counted from 1. None selects all.
        use_embedded_lyrics: False if the caller replaces the lyrics. Stacked verses then add no
            passes, and the lyrics' encoding is not checked.

    Returns:
        The melody, and any lyrics that are not yet assigned to its notes.

    Raises:
        VchubError: If the file is malformed or too large, or has no identifiable melody.
    """
    name = path.name
    with translate_os_errors("read", path), path.open("rb") as file:
        contents = file.read(MAX_XML_BYTES + 1)
    _check_size(contents, MAX_XML_BYTES, name)
    try:
        if contents.startswith(b"MThd"):
            _check_size(contents, MAX_MIDI_OR_TEXT_BYTES, name)
            parts = parse_midi(contents, name, check_encoding=use_embedded_lyrics)
        elif contents.startswith(b"PK"):
            root = _parse_xml(_extract_mxl_score(contents, name))
            parts = parse_musicxml(root, name, verse, expand_verses=use_embedded_lyrics)
        elif contents[:100].lstrip(XML_PREFIX_BYTES).startswith(b"<"):
            root = _parse_xml(contents)
            parts = parse_musicxml(root, name, verse, expand_verses=use_embedded_lyrics)
        elif path.suffix.lower() in ("", ".txt"):
            check_verse(verse, 1, name)
            _check_size(contents, MAX_MIDI_OR_TEXT_BYTES, name)
            return parse_text_notation(decode_text(contents, name), name)
        else:
            raise ValueError(f"The contents do not match the suffix {path.suffix}.")
    except PARSE_ERRORS as error:
        raise VchubError(
            f"Cannot read {name}: it is damaged, or not a score. "
            "Export it again as MIDI or MusicXML.",
            path=path,
        ) from error
    return extract_melody(parts, track, name, verse), ""


def _check_size(contents: bytes, max_bytes: int, score_name: str) -> None:
    if len(contents) > max_bytes:
        raise VchubError(
            f"Cannot use {score_name}: its size is over {max_bytes / 1e6:g} MB. "
            "Export only the melody.",
            code=ErrorCode.LIMIT_EXCEEDED,
        )


def _extract_mxl_score(contents: bytes, score_name: str) -> bytes:
    """Return the root document of a compressed MusicXML file."""
    with zipfile.ZipFile(io.BytesIO(contents)) as archive:
        container = _parse_xml(_read_member(archive, "META-INF/container.xml", score_name))
        root_files = container.findall(".//{*}rootfile")
        return _read_member(archive, root_files[0].attrib["full-path"], score_name)


def _read_member(archive: zipfile.ZipFile, member_name: str, score_name: str) -> bytes:
    # For other compression methods, zipfile does not bound the size of its output.
    if archive.getinfo(member_name).compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise ValueError("MusicXML allows only DEFLATE compression.")
    with archive.open(member_name) as file:
        contents = file.read(MAX_XML_BYTES + 1)
    _check_size(contents, MAX_XML_BYTES, score_name)
    return contents


def _parse_xml(contents: bytes) -> ElementTree.Element:
    # Entities can expand a document a hundredfold. Removing NULs makes the check cover UTF-16.
    if b"<!ENTITY" in contents.replace(b"\0", b""):
        raise ValueError("XML entity declarations are not allowed.")
    return ElementTree.fromstring(contents)
