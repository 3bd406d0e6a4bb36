"""Selection of the device, floating-point precision and threads with which networks run."""

import platform
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

from vchub.errors import VchubError
from vchub.utils.strings import format_count

_thread_count_lock = threading.Lock()


def select_device(name: str = "auto") -> torch.device:
    """Resolve a device name. `auto` is an NVIDIA GPU if there is one, and otherwise the CPU.

    Selecting an NVIDIA GPU disables TF32 for the process.

    Raises:
        VchubError: This computer has no such device.
    """
    available_names = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if torch.cuda.is_available():
        available_names.append("cuda")
    if torch.backends.mps.is_available():
        available_names.append("mps")
    name = name.lower()
    if name == "auto":
        name = "cuda" if "cuda" in available_names else "cpu"
    if name not in available_names:
        raise VchubError(
            f"This computer has no device {name!r}; choose auto, {', '.join(available_names)}."
        )
    if name.startswith("cuda"):
        disable_tf32()
    # A tensor's device includes its index, as do the keys of the caches that are keyed by device.
    return torch.empty(0, device=name).device


def disable_tf32() -> None:
    """Make float32 exact on NVIDIA GPUs, where cuDNN defaults to TF32's 10-bit mantissa."""
    # The legacy flags come first: PyTorch raises on reading one that contradicts `fp32_precision`.
    torch.set_float32_matmul_precision("highest")
    torch.backends.cudnn.allow_tf32 = False
    cudnn: Any = torch.backends.cudnn
    for operation in (torch.backends.cuda.matmul, cudnn.conv, cudnn.rnn):
        operation.fp32_precision = "ieee"


def has_fast_bfloat16(device: torch.device) -> bool:
    """Return whether `device` multiplies bfloat16 natively.

    Native bfloat16 is several times faster than float32, and emulated bfloat16 is far slower.
    """
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def describe_device(name: str, thread_count: int = 0) -> str:
    """Describe the hardware behind a timing. A `thread_count` of 0 means PyTorch's current one."""
    device = select_device(name)
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    cpu_name = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
    if device.type == "mps":
        return f"the GPU of {cpu_name}"
    cores = format_count(thread_count or torch.get_num_threads(), "core")
    precision = "with bfloat16" if has_fast_bfloat16(device) else "without bfloat16"
    return f"{cores} of {cpu_name} ({precision})"


def get_fastest_dtype(device: torch.device) -> torch.dtype:
    """Return bfloat16 if `device` supports it natively, and otherwise float32."""
    return torch.bfloat16 if has_fast_bfloat16(device) else torch.float32


def autocast_if_fast(device: torch.device) -> torch.autocast:
    """Return a context that autocasts to bfloat16 if `device` supports it natively."""
    return torch.autocast(device.type, torch.bfloat16, enabled=has_fast_bfloat16(device))


def create_single_core_executor() -> ThreadPoolExecutor:
    """Create an executor with one thread, in which PyTorch uses one core.

    For the small tensors of a live stream, synchronizing with a second core adds jitter.
    """

    def limit_thread_count() -> None:
        with _thread_count_lock, ThreadPoolExecutor(1) as restoring_executor:
            default_thread_count = torch.get_num_threads()
            torch.set_num_threads(1)
            # That call also changed the default for future threads, so another thread restores it.
            restoring_executor.submit(torch.set_num_threads, default_thread_count)

    return ThreadPoolExecutor(1, "vchub-live", limit_thread_count)
