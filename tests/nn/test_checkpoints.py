from typing import ClassVar

import torch
from torch import nn

from vchub.nn.checkpoints import migrate_format_1_keys


class Layer(nn.Module):
    FORMAT_1_NAMES: ClassVar = {"out": "projection", "taps": "kernel"}

    def __init__(self):
        super().__init__()
        self.projection = nn.Linear(1, 1)
        self.kernel = nn.Parameter(torch.zeros(1))


class GatedLayer(Layer):
    FORMAT_1_NAMES: ClassVar = {"switch": "gate"}

    def __init__(self):
        super().__init__()
        self.register_buffer("gate", torch.zeros(1))


class Network(nn.Module):
    FORMAT_1_NAMES: ClassVar = {"stack": "layers"}

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([Layer(), GatedLayer()])
        self.out = nn.Linear(1, 1)


def test_each_key_component_is_renamed_by_the_class_that_owns_it():
    expected_keys = {
        "stack.0.out.weight": "layers.0.projection.weight",
        "stack.1.taps": "layers.1.kernel",  # Inherited from the base class.
        "stack.1.switch": "layers.1.gate",
        "out.bias": "out.bias",  # Only `Layer` renames this name.
        "stack.2.taps": "layers.2.taps",  # Left for `load_state_dict` to reject.
    }
    tensors = {key: torch.tensor(index) for index, key in enumerate(expected_keys)}
    actual = migrate_format_1_keys(Network(), tensors)
    assert list(actual) == list(expected_keys.values())
    assert [int(tensor) for tensor in actual.values()] == [0, 1, 2, 3, 4]
