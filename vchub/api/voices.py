"""Saved voices, each a mono FLAC file of reference speech, and resolving a `voice` argument."""

import os
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from vchub.api.limits import DEFAULT_LIMITS, RequestLimits
from vchub.audio import Audio, AudioInput, list_audio_files, write_audio
from vchub.errors import VchubError, translate_os_errors
from vchub.utils.files import WINDOWS_RESERVED_NAME, StrPath, get_data_directory, normalize_filename

type VoiceInput = AudioInput | Sequence[AudioInput]

MAX_NAME_CHARACTERS = 50
NAME_UNICODE_CATEGORIES = "LMN"  # Letters, combining marks and numbers.
NAME_PUNCTUATION = " -_'()"
MAX_VOICE_CLIPS = 1000


def saved_voices() -> list[str]:
    """List the saved voices.

    Returns:
        Their names, in alphabetical order without regard to case.
    """
    return sorted((path.stem for path in _index_saved_voices().values()), key=str.casefold)


def save_voice(name: str, clips: VoiceInput, *, replace: bool = False) -> Path:
    """Save up to a minute of the clearest speech in `clips`, for use as any system's `voice`.

    Args:
        name: Up to 50 letters, digits, spaces, hyphens, underscores, apostrophes and parentheses.
            Names are compared without regard to case.
        clips: A clip, a list of clips, a directory of clips, or the name of a saved voice.
        replace: Whether to overwrite a saved voice of that name.

    Returns:
        The path of the FLAC file, in `voices/` of the data directory (`VCHUB_HOME`).

    Raises:
        VchubError: If `name` is invalid or in use, or the clips have under a second of speech.
    """
    name = unicodedata.normalize("NFC", name.strip())
    _check_voice_name(name)
    existing_path = _index_saved_voices().get(normalize_filename(name))
    if existing_path and not replace:
        raise VchubError(
            f"There is already a voice named {existing_path.stem!r}; "
            "remove it, or choose another name."
        )
    voice_clips = resolve_voice_clips(clips)

    from vchub.api.reference import extract_reference_speech  # Imports torch.

    speech = extract_reference_speech(voice_clips, lambda: None)
    path = existing_path or get_voices_directory() / f"{name}.flac"
    return write_audio(path, [speech.samples_2d], speech.rate, 1, "s32")


def remove_voice(name: str) -> None:
    """Delete a saved voice.

    Args:
        name: The voice's name, in any case.

    Raises:
        VchubError: If there is no such voice, or its file cannot be deleted.
    """
    path = get_saved_voice_path(name)
    with translate_os_errors("remove", path):
        path.unlink()


def get_voices_directory() -> Path:
    """Return the directory of the saved voices, which may not exist."""
    return get_data_directory() / "voices"


def get_saved_voice_path(name: str) -> Path:
    """Return the file of the saved voice `name`, or raise a `VchubError` that lists the voices."""
    if path := _index_saved_voices().get(normalize_filename(name)):
        return path
    raise VchubError(f"There is no saved voice named {name!r} ({_format_saved_voices()}).")


def resolve_voice_clips(
    voice: VoiceInput, limits: RequestLimits = DEFAULT_LIMITS
) -> list[Path | Audio]:
    """Expand any mix of files, directories, `Audio` and saved voices' names to a list of clips.

    Only a `str` can be a saved voice's name, and only if `limits` allows saved voices.

    Raises:
        VchubError: If an item does not exist or is ambiguous, or the number of clips is not from 1
            to `MAX_VOICE_CLIPS`.
    """
    items = [voice] if isinstance(voice, Audio | str | os.PathLike) else voice
    clips: list[Path | Audio] = []
    for item in items:
        if isinstance(item, Audio):
            clips.append(item)
        elif isinstance(item, str) and limits.allow_saved_voices:
            clips += _resolve_name_or_path(item)
        elif os.path.exists(item):
            clips += _list_clips(item)
        else:
            raise VchubError(f"Cannot use {item}: there is no such file.")
    if not 1 <= len(clips) <= MAX_VOICE_CLIPS:
        raise VchubError(f"A voice needs 1 to {MAX_VOICE_CLIPS} clips, not {len(clips)}.")
    return clips


def _resolve_name_or_path(text: str) -> list[Path]:
    if saved_path := _index_saved_voices().get(normalize_filename(text)):
        _check_name_unambiguous(text, saved_path)
        return [saved_path]
    if not os.path.exists(text):
        raise VchubError(
            f"Cannot use {text}: there is no such file or saved voice ({_format_saved_voices()})."
        )
    return _list_clips(text)


def _list_clips(path: StrPath) -> list[Path]:
    """Return the file `path` itself, or the audio files below the directory `path`."""
    if not os.path.isdir(path):
        return [Path(path)]
    if audio_paths := list_audio_files(Path(path)):
        return audio_paths
    raise VchubError(f"Cannot use {path} as a voice: the directory has no audio files.")


def _check_voice_name(name: str) -> None:
    has_valid_characters = all(
        unicodedata.category(character)[0] in NAME_UNICODE_CATEGORIES
        or character in NAME_PUNCTUATION
        for character in name
    )
    has_valid_length = 1 <= len(name) <= MAX_NAME_CHARACTERS
    if not (has_valid_characters and has_valid_length) or WINDOWS_RESERVED_NAME.fullmatch(name):
        raise VchubError(
            f"Cannot name a voice {name!r}: use up to {MAX_NAME_CHARACTERS} letters, digits, "
            "spaces and hyphens, and no name that Windows reserves."
        )


def _check_name_unambiguous(name: str, saved_path: Path) -> None:
    if os.path.isfile(name) or (os.path.isdir(name) and list_audio_files(Path(name))):
        path_type = "directory" if os.path.isdir(name) else "file"
        raise VchubError(
            f"The voice {name!r} is both a saved voice and a {path_type}. "
            f"Give ./{name} for the {path_type}, or {saved_path} for the saved voice."
        )


def _index_saved_voices() -> dict[str, Path]:
    """Return the saved voices' files by normalized name."""
    paths = get_voices_directory().glob("[!.]*.flac")
    return {normalize_filename(path.stem): path for path in paths}


def _format_saved_voices() -> str:
    return f"saved voices: {', '.join(saved_voices()) or 'none'}"
