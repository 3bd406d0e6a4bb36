"""Resource limits of the app: generous on the user's own computer, strict on a public server."""

import os
from dataclasses import dataclass, fields, replace
from math import inf

from vchub.api.limits import RequestLimits
from vchub.audio import MAX_RECORDING_SECONDS
from vchub.errors import VchubError
from vchub.manifests import TableLimits
from vchub.utils.strings import parse_assignments

LIMITS_VARIABLE = "VCHUB_LIMITS"
BYTES_PER_MB = 10**6
MAX_LIMIT_DIGITS = 9


@dataclass(frozen=True)
class Limits:
    """Upper bounds on what clients may ask of the server.

    Every field but `is_public` is a name in `VCHUB_LIMITS`. A client is an IP address, and a name
    that ends in `_each` applies to each client.
    """

    is_public: bool = False
    upload_mb: float = 4000
    recording_seconds: float = MAX_RECORDING_SECONDS  # One recording, or one synthesized output.
    audio_seconds: float = inf  # All recordings of one job.
    text_characters: float = inf  # One text box.
    table_mb: float = 200  # One table, or one request body.
    files: float = 100_000  # Files of one job, including archive members.
    unpacked_mb: float = 20_000  # All archives of one job, extracted.
    score_rows: float = 2_000_000  # Cases times systems.
    vote_pairs: float = inf  # Pairs of systems in a table of votes.
    queue: float = 32  # Waiting jobs.
    jobs_each: float = inf
    streams_each: float = inf
    job_seconds: float = inf
    # Rate limits: the capacities of token buckets that refill in an hour.
    work_minutes_each: float = inf
    requests_each: float = inf
    upload_mb_each: float = inf
    upload_mb_all: float = inf
    kept_minutes: float = 24 * 60  # Retention of uploads and results.

    @property
    def requires_upload_validation(self) -> bool:
        """Whether to decode uploads before their job, which is a needless delay by default."""
        return (
            self.is_public
            or self.recording_seconds < MAX_RECORDING_SECONDS
            or self.audio_seconds < inf
        )

    @property
    def retention_seconds(self) -> float:
        """The age at which an upload or a result is deleted."""
        return self.kept_minutes * 60

    @property
    def table_limits(self) -> TableLimits:
        """The limits for reading an uploaded table."""
        return TableLimits(self.table_mb, allow_cwd_paths=not self.is_public)

    @property
    def request_limits(self) -> RequestLimits:
        """The `limits` argument of `convert`, `speak` and the other library functions."""
        return RequestLimits(
            max_output_seconds=self.recording_seconds,
            max_converted_seconds=min(self.audio_seconds, MAX_RECORDING_SECONDS),
            allow_saved_voices=not self.is_public,
        )

    def format_setting(self, name: str) -> str:
        """Return the limit `name` as it is written in `VCHUB_LIMITS`, such as "queue=20"."""
        return f"{name}={getattr(self, name):.{MAX_LIMIT_DIGITS}g}"


PRIVATE_LIMITS = Limits()
PUBLIC_LIMITS = Limits(
    is_public=True,
    upload_mb=50,
    recording_seconds=120,
    audio_seconds=600,
    text_characters=1900,
    table_mb=1,
    files=300,
    unpacked_mb=200,
    score_rows=1000,
    vote_pairs=3000,
    queue=20,
    jobs_each=3,
    streams_each=2,
    job_seconds=300,
    work_minutes_each=15,
    requests_each=5000,
    upload_mb_each=500,
    upload_mb_all=5000,
    kept_minutes=60,
)
LIMIT_NAMES = [field.name for field in fields(Limits) if field.name != "is_public"]


def load_limits(is_public: bool) -> Limits:
    """Return the default limits with the overrides in `VCHUB_LIMITS`, such as "queue=50, files=9".

    Raises:
        VchubError: A name is unknown, or a value is not a positive integer within its range.
    """
    limits = PUBLIC_LIMITS if is_public else PRIVATE_LIMITS
    assignments = [text for text in os.environ.get(LIMITS_VARIABLE, "").split(",") if text.strip()]
    for name, text in parse_assignments(assignments, LIMITS_VARIABLE, allow_repeats=True).items():
        limits = replace(limits, **{name: _parse_limit(name, text.strip())})  # type: ignore[arg-type]
    if limits.recording_seconds > MAX_RECORDING_SECONDS:
        raise VchubError(
            f"In {LIMITS_VARIABLE}, {limits.format_setting('recording_seconds')} exceeds the "
            f"maximum of {MAX_RECORDING_SECONDS}."
        )
    return limits


def _parse_limit(name: str, text: str) -> int:
    if name not in LIMIT_NAMES:
        raise VchubError(
            f"{LIMITS_VARIABLE} has no limit {name!r}; choose from {', '.join(LIMIT_NAMES)}."
        )
    if not text.isdecimal() or len(text) > MAX_LIMIT_DIGITS or int(text) == 0:
        raise VchubError(
            f"In {LIMITS_VARIABLE}, {name} must be a positive integer of at most "
            f"{MAX_LIMIT_DIGITS} digits, not {text!r}."
        )
    return int(text)
