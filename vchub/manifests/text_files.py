"""Decoding of users' text files: tables, lists, lyrics and text to speak."""

import gzip
import logging
import re
import zlib
from dataclasses import dataclass
from pathlib import Path

from vchub.errors import ErrorCode, VchubError, translate_os_errors

ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "cp1252")
# Nearly any bytes are valid cp1252. Western text has neither four consecutive non-ASCII characters
# other than punctuation (GBK, Shift JIS and cp1251 do) nor UTF-8's multibyte sequences.
NON_WESTERN_BYTES = re.compile(
    rb"[\x81-\x84\x86-\x90\x98-\x9f\xa1-\xff]{4}|\xc3[\xa1-\xba\xbc]|\xe2\x80"
)
NON_ASCII_WORD = re.compile(r"[A-Za-z]{0,20}[^\x00-\x7f]\w{0,20}")

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TableLimits:
    """Restrictions on reading a table or a text file, which a public server tightens.

    Attributes:
        max_mb: The limit on each file's decompressed size. Messages call it `table_mb`.
        allow_cwd_paths: Whether a Kaldi path may be relative to the working directory. If so,
            error messages reveal which files exist there.
    """

    max_mb: float = 200
    allow_cwd_paths: bool = True

    @property
    def max_bytes(self) -> float:
        """`max_mb` in bytes."""
        return self.max_mb * 1e6

    def check_size(self, path: Path, byte_count: int) -> None:
        """Raise `VchubError` if `byte_count`, the decompressed size of `path`, is too large."""
        if byte_count > self.max_bytes:
            raise VchubError(
                f"Cannot use {path}: it is over the limit of {self.max_mb} MB (table_mb).",
                code=ErrorCode.LIMIT_EXCEEDED,
                path=path,
            )


DEFAULT_TABLE_LIMITS = TableLimits()


def read_text(path: Path, limits: TableLimits = DEFAULT_TABLE_LIMITS) -> str:
    """Read and decode a text file, or a gzipped one, of at most `limits.max_mb`."""
    open_file = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with translate_os_errors("read", path), open_file(path, "rb") as file:
            contents = file.read(int(limits.max_bytes) + 1)
    except (EOFError, zlib.error) as error:
        raise VchubError(
            f"Cannot use {path}: its gzip data is truncated or corrupt.", path=path
        ) from error
    limits.check_size(path, len(contents))
    return decode_text(contents, path)


def decode_text(contents: bytes, name: object) -> str:
    """Decode UTF-8, UTF-16 with a byte order mark, or cp1252, and normalize line ends to LF.

    `name` identifies the input in messages. cp1252 is logged with a sample word, because it is
    indistinguishable from other Latin code pages.
    """
    import chardet  # Deferred, to keep it out of every command's start-up time.

    # chardet takes a final lead byte, as in b"caf\xe9", for truncated UTF-8 unless bytes follow.
    padded = contents + b"\n\n"
    encoding = chardet.detect(
        padded, include_encodings=ENCODINGS, max_bytes=len(padded), compat_names=False
    )["encoding"]
    message = f"Cannot read {name}: it is not text in UTF-8, UTF-16 or Windows-1252."
    try:
        text = contents.decode(encoding or "utf-8")
    except UnicodeDecodeError as error:
        raise VchubError(f"{message} Save it as UTF-8.") from error
    if "\0" in text:
        raise VchubError(f"{message} It contains a NUL character.")
    if encoding == "cp1252" and NON_WESTERN_BYTES.search(contents):
        raise VchubError(f"{message} Save it as UTF-8.")
    if encoding == "cp1252" and not text.isascii() and (word := NON_ASCII_WORD.search(text)):
        logger.warning(
            "Warning: %s was decoded as Windows-1252. If %r is wrong, save it as UTF-8.",
            name,
            word[0],
        )
    return text.replace("\r\n", "\n").replace("\r", "\n")
