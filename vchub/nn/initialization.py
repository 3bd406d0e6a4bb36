"""Building a network without random initialization, when stored weights will replace it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, override

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

RANDOM_INITIALIZERS = (nn.init.kaiming_uniform_, nn.init.normal_, nn.init.uniform_)


class SkipRandomInitialization(TorchFunctionMode):
    """A context in which the calling thread's module constructors draw no random numbers.

    Their parameters hold arbitrary values until `load_state_dict` replaces them. The context
    covers `RANDOM_INITIALIZERS` and `torch.randn`.

    `torch.random.fork_rng` would also rewind the draws that other threads make meanwhile. Building
    on the meta device imports SymPy, which adds 0.3 s to the first conversion of a process.
    """

    @override
    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func in RANDOM_INITIALIZERS:
            return kwargs["tensor"]
        if func is torch.randn:
            return torch.zeros(*args, **kwargs)
        return func(*args, **kwargs)
