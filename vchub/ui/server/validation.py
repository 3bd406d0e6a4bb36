"""Validation of an event's texts, recordings and archives against the server's limits."""

import contextlib
import math
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import gradio as gr

from vchub.audio import Recording, collect_warnings
from vchub.audio.recording import ZIP_SIGNATURE
from vchub.errors import ErrorCode, UnusableAudioError, VchubError, translate_os_errors
from vchub.ui.server.limits import BYTES_PER_MB, Limits
from vchub.ui.server.rate_limit import RateLimiter
from vchub.utils.strings import format_duration

# Stereo at 96 kHz. Decoding time grows with the sample count, so denser audio counts as longer.
MAX_SAMPLES_PER_SECOND = 2 * 96_000


class EventInputs(NamedTuple):
    """The files and texts in an event's request body, which the middleware extracts."""

    files: list[Path]
    texts: list[str]


def get_client_id(request: gr.Request) -> str:
    """Return the key under which the sender of `request` is rate limited."""
    return request.state.client_id


def exclude_inputs(request: gr.Request, *hidden_values: str | None) -> None:
    """Exempt from validation the values of inputs that the page hides and the job will not read."""
    files, texts = request.state.event_inputs
    for value in filter(None, hidden_values):
        if value in texts:
            texts.remove(value)
        elif Path(value) in files:
            files.remove(Path(value))


@contextlib.contextmanager
def open_archive(path: Path) -> Iterator[zipfile.ZipFile]:
    """Open a ZIP archive, and convert any failure inside the block to a VchubError."""
    try:
        with translate_os_errors("unpack", path.name), zipfile.ZipFile(path) as archive:
            yield archive
    except VchubError:
        raise
    except Exception as error:  # Each compression method has its own exception types.
        raise VchubError(
            f"Cannot unpack {path.name}: it is damaged or has a password.", path=path
        ) from error


class InputValidator:
    """Checks inputs before their job is queued. Each check raises VchubError if it fails."""

    def __init__(self, limits: Limits, rate_limiter: RateLimiter) -> None:
        self._limits = limits
        self._rate_limiter = rate_limiter

    @contextlib.contextmanager
    def admit(self, request: gr.Request) -> Iterator[None]:
        """Validate an event's inputs, and charge the client for that and for the block.

        Every event handler that does significant work must run inside this.
        """
        files, texts = request.state.event_inputs
        with self._rate_limiter.meter_work(get_client_id(request)):
            self._check_texts(texts)
            self._check_files_exist(files)
            if self._limits.requires_upload_validation:
                archives = list(filter(_is_archive, files))
                self.check_archives(archives)
                self.check_files(path for path in files if path not in archives)
            yield

    def check_archives(self, archives: Sequence[Path]) -> None:
        """Check the declared member counts and sizes, which extraction never exceeds."""
        member_sizes = []
        for path in archives:
            with open_archive(path) as archive:
                member_sizes += [member.file_size for member in archive.infolist()]
        if len(member_sizes) > self._limits.files:
            raise self._make_limit_error(f"The archives hold {len(member_sizes):,} files", "files")
        total_mb = sum(member_sizes) / BYTES_PER_MB
        if total_mb > self._limits.unpacked_mb:
            raise self._make_limit_error(
                f"The archives unpack to {math.ceil(total_mb):,} MB", "unpacked_mb"
            )

    @collect_warnings()  # Discards them: the job reads the files again, and shows its own.
    def check_files(self, files: Iterable[Path], audio_track: int | str | None = None) -> None:
        """Check the count and durations of `files`. Any that is not audio must fit `table_mb`."""
        total_seconds = 0.0
        for file_count, path in enumerate(files, 1):
            if file_count > self._limits.files:
                raise self._make_limit_error(f"The job has at least {file_count:,} files", "files")
            total_seconds += self._measure_duration(path, audio_track)
            if total_seconds > self._limits.audio_seconds:
                raise self._make_limit_error(
                    f"The recordings total at least {math.ceil(total_seconds):,} seconds",
                    "audio_seconds",
                )

    def _check_texts(self, texts: Sequence[str]) -> None:
        character_count = max(map(len, texts), default=0)
        if character_count > self._limits.text_characters:
            raise self._make_limit_error(
                f"The text has {character_count:,} characters", "text_characters"
            )

    def _check_files_exist(self, files: Sequence[Path]) -> None:
        for path in files:
            if not path.exists():
                retention = format_duration(self._limits.retention_seconds)
                raise VchubError(
                    f"{path.name} has expired, since files are kept for {retention}; "
                    "upload it again.",
                    path=path,
                )

    def _measure_duration(self, path: Path, audio_track: int | str | None) -> float:
        """Decode `path`, since few formats declare a duration and any declaration may be false."""
        max_seconds = min(self._limits.recording_seconds, self._limits.audio_seconds)
        sample_count = 0
        try:
            recording = Recording(path, max_seconds=max_seconds, audio_track=audio_track)
            for block in recording.iterate_blocks():
                sample_count += block.size
                if sample_count > self._limits.recording_seconds * MAX_SAMPLES_PER_SECOND:
                    raise VchubError(
                        f"Cannot use {path}: it is too long for its sample rate and channel count "
                        f"({self._limits.format_setting('recording_seconds')}). "
                        "Save it in stereo at 48 kHz.",
                        code=ErrorCode.LIMIT_EXCEEDED,
                        path=path,
                    )
        except UnusableAudioError as error:
            if error.code is ErrorCode.LIMIT_EXCEEDED:
                raise
            if path.stat().st_size > self._limits.table_mb * BYTES_PER_MB:
                raise VchubError(
                    f"{error.message} Other files can be up to {self._limits.table_mb:g} MB.",
                    code=ErrorCode.LIMIT_EXCEEDED,
                    path=path,
                ) from error
            # It may be a table or a score. If audio was intended, the job reports the error.
            return sample_count / MAX_SAMPLES_PER_SECOND
        return sample_count / min(
            recording.sample_rate * recording.channel_count, MAX_SAMPLES_PER_SECOND
        )

    def _make_limit_error(self, finding: str, limit_name: str) -> VchubError:
        return VchubError(
            f"{finding}, which exceeds {self._limits.format_setting(limit_name)}.",
            code=ErrorCode.LIMIT_EXCEEDED,
        )


def _is_archive(path: Path) -> bool:
    """Test the leading bytes, since audio with a ZIP directory appended is still decodable."""
    with translate_os_errors("read", path), path.open("rb") as file:
        return file.read(len(ZIP_SIGNATURE)) == ZIP_SIGNATURE
