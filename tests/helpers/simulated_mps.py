"""A PyTorch device that computes on the CPU and records what Apple's `mps` would reject.

It records float64, operators without an MPS kernel in the installed PyTorch's operator table, and
operands on two devices. Registration is irreversible, so run it in a process of its own.
"""

import traceback
from functools import cache
from pathlib import Path

import torch
import torchgen
import yaml
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("simulated")
DEVICE = torch.device("simulated", 0)
torch.simulated.get_amp_supported_dtype = lambda: [torch.float16, torch.bfloat16]
MIXED_DEVICE_OPERATORS = {"copy_", "index", "index_put", "index_put_", "_index_put_impl_"}
UNSUPPORTED_DTYPES = (torch.float64, torch.complex128)

violations = set()
executed_operators = set()


@cache
def load_operator_table():
    path = Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml"
    entries = yaml.load(path.read_text("utf-8"), yaml.CSafeLoader)
    return {entry["func"].partition("(")[0]: entry for entry in entries}


@cache
def has_mps_kernel(name):
    entry = load_operator_table().get(name, {})
    keys = " ".join(entry.get("dispatch", ())).replace(",", " ").split()
    if "MPS" in keys:
        return True
    if "structured_delegate" in entry:
        return has_mps_kernel(entry["structured_delegate"])
    base_name = name.partition(".")[0]
    if "CompositeExplicitAutograd" in keys and name != f"{base_name}.out":
        return has_mps_kernel(f"{base_name}.out")  # A factory such as logspace calls it.
    return "CPU" not in keys or any(key.startswith("Composite") for key in keys)


def record_violation(description):
    frames = [frame for frame in traceback.extract_stack() if "vchub" in Path(frame.filename).parts]
    location = f"{Path(frames[-1].filename).name}:{frames[-1].lineno}" if frames else "test"
    violations.add(f"{description} at {location}")


def pop_report():
    """Return the count of distinct operators and the violations since the last call."""
    report = len(executed_operators), sorted(violations)
    executed_operators.clear()
    violations.clear()
    return report


class DeviceTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, cpu_tensor):
        tensor = torch.Tensor._make_wrapper_subclass(
            cls,
            cpu_tensor.shape,
            cpu_tensor.stride(),
            cpu_tensor.storage_offset(),
            dtype=cpu_tensor.dtype,
            device=DEVICE,
        )
        tensor.cpu_tensor = cpu_tensor
        if cpu_tensor.dtype in UNSUPPORTED_DTYPES:
            record_violation(cpu_tensor.dtype)
        return tensor

    def tolist(self):
        return self.cpu_tensor.tolist()

    def quantile(self, *args, **kwargs):
        """PyTorch computes the ranks in float64 on every device but the real `mps`."""
        return self.cpu().quantile(*args, **kwargs).to(DEVICE)

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return run_operator(operator, args, kwargs or {})


def run_operator(operator, args, kwargs):
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    has_device_input = any(isinstance(tensor, DeviceTensor) for tensor in tensors)
    target_device = kwargs.get("device")
    has_device_output = target_device.type == DEVICE.type if target_device else has_device_input
    if not (has_device_input or has_device_output):
        return operator(*args, **kwargs)

    name = operator.name().removeprefix("aten::")
    executed_operators.add(name)
    if not has_mps_kernel(name):
        record_violation(name)
    has_cpu_input = any(tensor.is_cpu and tensor.ndim for tensor in tensors)
    if has_device_input and has_cpu_input and name.partition(".")[0] not in MIXED_DEVICE_OPERATORS:
        record_violation(f"{name} with a CPU operand")

    cpu_args, cpu_kwargs = tree_map_only(
        DeviceTensor, lambda tensor: tensor.cpu_tensor, (args, kwargs)
    )
    if target_device:
        cpu_kwargs["device"] = torch.device("cpu")
    result = operator(*cpu_args, **cpu_kwargs)
    if name == "copy_":
        return args[0]
    if not has_device_output:
        return result
    result = tree_map_only(torch.Tensor, DeviceTensor, result)
    return return_and_correct_aliasing(operator, args, kwargs, result)


class SimulatedMps(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        return run_operator(operator, args, kwargs or {})


# `torch.tensor(..., device=...)` bypasses Python dispatch, and calls these two.
@torch.library.impl("aten::empty_strided", "PrivateUse1")
def allocate_tensor(size, stride, dtype=None, **options):
    return DeviceTensor(torch.empty_strided(size, stride, dtype=dtype))


@torch.library.impl("aten::_copy_from", "PrivateUse1")
def copy_tensor(source, destination, non_blocking=False):
    destination.cpu_tensor.copy_(source)
    return destination
