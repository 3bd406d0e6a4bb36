"""HTML for status lines, errors and warnings. All text is escaped."""

import html
from collections.abc import Iterable

from vchub.errors import VchubError
from vchub.ui.server.state import AppState


def render_status(text: str, completed_fraction: float | None = None) -> str:
    """Return a status line, with a progress bar if a fraction is given. It is not redacted."""
    progress_bar = ""
    if completed_fraction is not None:
        progress_bar = f'<progress value="{completed_fraction:.3f}"></progress>'
    return f'<div class="status" role="status">{html.escape(text)}{progress_bar}</div>'


def render_error(state: AppState, error: VchubError | str) -> str:
    """Return an alert with the redacted message of `error`."""
    if isinstance(error, VchubError):
        message = state.redactor.redact_error(error)
    else:
        message = state.redactor.redact_text(error)
    return f'<div class="status failed" role="alert">{html.escape(message)}</div>'


def render_warnings(state: AppState, warnings: Iterable[str]) -> str:
    """Return a redacted note for each message from `collect_warnings`."""
    messages = (html.escape(state.redactor.redact_text(warning)) for warning in warnings)
    return "".join(f'<div class="status warning" role="note">{text}</div>' for text in messages)
