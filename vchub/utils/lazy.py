"""Lazy exports, so that importing a public module does not import what it re-exports."""

import importlib
from collections.abc import Callable, Mapping
from typing import Any


def create_lazy_exports(
    module_name: str, modules_by_export: Mapping[str, str]
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """Return `__getattr__` and `__dir__` (PEP 562) for a module that re-exports names on first use.

    Args:
        module_name: The `__name__` of the exporting module, which must define `__all__`.
        modules_by_export: For each exported name, the absolute name of its defining module.
    """

    # lazy-loader's `attach` exports only from a package's own submodules, and the plain module
    # `vchub.listen` exports from two other packages.
    def import_export(name: str) -> Any:
        if name not in modules_by_export:
            raise AttributeError(f"module {module_name!r} has no attribute {name!r}")
        return getattr(importlib.import_module(modules_by_export[name]), name)

    def list_exports() -> list[str]:
        return importlib.import_module(module_name).__all__

    return import_export, list_exports
