"""The client of a Gradio app or a Space. It runs in the worker process of `GradioConverter`."""

import os
import shutil
import sys
from functools import cache
from typing import Any, override

from gradio_client import Client, handle_file

from vchub.systems.emotion_labels import has_audio_suffix
from vchub.systems.external.config import PluginConfig, fill_placeholders, iterate_strings

MIN_GRADIO_VERSION = 4


class VersionCheckingClient(Client):
    """A client that exits the worker with a message, not a traceback, if the app is too old."""

    @override
    def _get_api_info(self) -> Any:
        # This is the first step that knows the version. For the oldest apps, the base class would
        # post their configuration to a third party.
        if self.app_version.major < MIN_GRADIO_VERSION:
            sys.exit(
                f"The app runs Gradio {self.app_version}, and vchub needs Gradio "
                f"{MIN_GRADIO_VERSION} or later. Upgrade the app, or add its model as a command."
            )
        return super()._get_api_info()


def convert(
    declaration: dict[str, Any], output: str, inputs: dict[str, str], options: dict[str, float]
) -> None:
    """Call the app's endpoint, and move the file that it returns to `output`.

    Args:
        declaration: The keys of the plugin's `PluginConfig`.
        output: The path to write.
        inputs: By placeholder name: the paths to upload, and any description or emotion label.
        options: The value of each of the plugin's options.

    Raises:
        ValueError: If the response does not contain exactly one downloaded file.
    """
    config = PluginConfig.model_validate(declaration)
    client = _get_client(config.gradio, config.token_variable)
    download_directory = os.path.realpath(f"{output}-downloads")
    client.output_dir = download_directory
    values: dict[str, Any] = dict(options)
    for name, text in inputs.items():
        is_file = name != "description" and has_audio_suffix(text)
        values[name] = handle_file(text) if is_file else text
    arguments = fill_placeholders(config.arguments, values)
    try:
        if isinstance(arguments, dict):
            response = client.submit(api_name=config.api_name, **arguments).result()
        else:
            response = client.submit(*arguments, api_name=config.api_name).result()
    except Exception:
        _get_client.cache_clear()  # The app may have been restarted.
        raise
    shutil.move(_find_downloaded_file(response, config.result, download_directory), output)


def _find_downloaded_file(response: Any, result_index: int | None, download_directory: str) -> str:
    results = response if isinstance(response, tuple) else (response,)
    if result_index is not None:
        results = results[result_index : result_index + 1]
    # Text that the app returns must never be able to name another file on this computer.
    paths = [
        text
        for text in iterate_strings(results)
        if os.path.realpath(text).startswith(download_directory + os.sep)
    ]
    if len(paths) != 1:
        raise ValueError(
            f"the endpoint must return 1 file, not {len(paths)} "
            f"(the key `result` selects one of its outputs): {response!r:.300}"
        )
    return paths[0]


@cache
def _get_client(address: str, token_variable: str | None) -> Client:
    if token_variable and not os.environ.get(token_variable):
        sys.exit(f"The variable {token_variable}, named by token_variable, is not set.")
    # With None, the client would send the user's saved Hugging Face token to any address.
    token: Any = os.environ[token_variable] if token_variable else False
    return VersionCheckingClient(address, token, verbose=False, analytics_enabled=False)
