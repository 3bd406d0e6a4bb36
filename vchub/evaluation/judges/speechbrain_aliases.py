"""On-demand imports of SpeechBrain's deprecated module paths.

Importing SpeechBrain puts a lazy alias for each of them in `sys.modules`. Reading any attribute of
an alias imports its target, and raises ImportError if an optional dependency such as k2 is missing.
That breaks every library that reads `__file__` of all loaded modules, such as Dask and Hypothesis.
Deleting the aliases is not enough, because published model configurations use those paths.
"""

import importlib
import sys
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, override

ALIAS_CLASS_NAME = "DeprecatedModuleRedirect"


class AliasImporter(MetaPathFinder, Loader):
    """An import hook that returns an alias to `sys.modules` when its path is imported."""

    def __init__(self, aliases_by_name: Mapping[str, Any]) -> None:
        self._aliases_by_name = aliases_by_name

    @override
    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        return ModuleSpec(fullname, self) if fullname in self._aliases_by_name else None

    @override
    def exec_module(self, module: ModuleType) -> None:
        alias = self._aliases_by_name[module.__name__]
        importlib.import_module(alias.target)  # If this raises, the alias stays unregistered.
        sys.modules[module.__name__] = alias


@cache
def defer_speechbrain_aliases() -> None:
    """Move the aliases from `sys.modules` to an `AliasImporter`. SpeechBrain must be imported."""
    aliases_by_name = {
        name: module
        for name, module in sys.modules.copy().items()
        if name.startswith("speechbrain.") and type(module).__name__ == ALIAS_CLASS_NAME
    }
    sys.meta_path.insert(0, AliasImporter(aliases_by_name))
    for name in aliases_by_name:
        del sys.modules[name]
