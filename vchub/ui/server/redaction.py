"""Removal of server paths, URLs and plugin output from the messages that clients see."""

import logging
import re
from pathlib import Path

from vchub.errors import DIAGNOSTICS_INDENT, VchubError

logger = logging.getLogger(__name__)

URL_PATTERN = re.compile(r"\b[a-z][a-z0-9+]{1,15}://[^\s'\"]*[^\s'\".,:;)]", re.IGNORECASE)
# The root of a POSIX, UNC or drive path, and its directories. A directory name can contain a space
# but cannot end in one, so a match does not extend into the next path in the sentence.
PARENT_DIRECTORIES_PATTERN = re.compile(
    r"(?<![\w/\\<.])(?:[a-zA-Z]:|~)?[/\\]+(?=\S)(?:[^/\\\n:\"]{0,254}[^/\\\s:\"][/\\]+)*"
)
# Diagnostics as `str(error)` writes them, which is how stored results hold a plugin's failure.
DIAGNOSTICS_PATTERN = re.compile(rf":(?:\n{DIAGNOSTICS_INDENT}.*)+")


class Redactor:
    """Rewrites messages for a client.

    An uploaded file always appears under its original name. If `is_public`, diagnostics, URLs and
    directories are removed too, and a message that changes is logged in full for the operator.
    """

    def __init__(self, upload_directory: Path, is_public: bool) -> None:
        # Gradio stores each upload in a subdirectory that is named by its hash.
        self._upload_prefix_pattern = re.compile(
            re.escape(str(upload_directory)) + r"[\\/]\w+[\\/]"
        )
        self._is_public = is_public

    def redact_error(self, error: VchubError) -> str:
        """Return the message of `error` as a client may see it."""
        if not self._is_public:
            return self._remove_upload_directory(str(error))
        message = self._remove_upload_directory(error.format_message(include_diagnostics=False))
        if error.path is not None and Path(error.path).is_absolute():
            message = message.replace(str(error.path), Path(error.path).name)
        # A message can also quote a second path, or the text of another library's exception.
        return self._mask_and_log(message, self._remove_upload_directory(str(error)))

    def redact_text(self, text: str) -> str:
        """Redact a message that has no error object: a warning, a stage name or a stored note."""
        text = self._remove_upload_directory(text)
        return self._mask_and_log(text, text) if self._is_public else text

    def _remove_upload_directory(self, message: str) -> str:
        return self._upload_prefix_pattern.sub("", message)

    def _mask_and_log(self, message: str, full_message: str) -> str:
        message = DIAGNOSTICS_PATTERN.sub(".", message)
        message = URL_PATTERN.sub("[URL]", message)
        message = PARENT_DIRECTORIES_PATTERN.sub("", message)
        if message != full_message:
            logger.warning("%s", full_message)
        return message
