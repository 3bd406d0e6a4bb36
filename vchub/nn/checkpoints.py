"""Reading safetensors files, and migrating the keys of older checkpoints.

A checkpoint's keys are the attribute names of its modules. Format 1 has the names of releases up
to 0.5.0. A module class whose attributes have other names maps the stored ones to them:

    class ResidualBlock(nn.Module):
        FORMAT_1_NAMES: ClassVar = {"steer": "film"}

Optimizer state is stored by position, so a class must also keep its parameters in the same order.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from vchub.errors import VchubError, translate_os_errors


def filter_state_dict(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """Return the tensors whose keys start with `prefix`, with the prefix removed."""
    return {
        key.removeprefix(prefix): tensor
        for key, tensor in tensors.items()
        if key.startswith(prefix)
    }


def read_tensors(path: Path, prefix: str = "") -> tuple[dict[str, Tensor], dict[str, str]]:
    """Read the tensors whose keys start with `prefix`, with the prefix removed, and the metadata.

    Raises:
        VchubError: The file is unreadable, or is not a safetensors file.
    """
    with _open_tensor_file(path) as file:
        keys = [key for key in file.offset_keys() if key.startswith(prefix)]
        tensors = {key.removeprefix(prefix): file.get_tensor(key) for key in keys}
        return tensors, file.metadata() or {}


def read_metadata(path: Path) -> dict[str, str]:
    """Read the metadata of a safetensors file, without its tensors."""
    with _open_tensor_file(path) as file:
        return file.metadata() or {}


@contextmanager
def _open_tensor_file(path: Path) -> Iterator[Any]:
    try:
        with translate_os_errors("read", path), safe_open(path, "pt") as file:
            yield file
    except SafetensorError as error:
        raise VchubError(
            f"Cannot load {path}: it is damaged. Delete it, and download or copy it again."
        ) from error


def migrate_format_1_keys(module: nn.Module, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Rename the keys of a format 1 state dict to those of `module`, keeping their order.

    A key that `module` has no counterpart for is left for `load_state_dict` to report.
    """
    return {_migrate_key(module, key): tensor for key, tensor in tensors.items()}


def _migrate_key(module: nn.Module, key: str) -> str:
    stored_name, _, remainder = key.partition(".")
    name = _get_current_name(module, stored_name)
    if not remainder:
        return name
    submodule = getattr(module, name, None)
    if isinstance(submodule, nn.Module):
        remainder = _migrate_key(submodule, remainder)
    return f"{name}.{remainder}"


def _get_current_name(module: nn.Module, stored_name: str) -> str:
    """Look up `stored_name` in the `FORMAT_1_NAMES` of the module's class and its base classes."""
    for module_type in type(module).__mro__:
        current_names = vars(module_type).get("FORMAT_1_NAMES", {})
        if stored_name in current_names:
            return current_names[stored_name]
    return stored_name
