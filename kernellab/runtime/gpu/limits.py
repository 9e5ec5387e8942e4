"""What a card and its driver must offer. A kernel that asks for more is never launched."""

import functools
from ctypes import byref, c_int
from typing import Any

import torch

from kernellab.runtime.gpu import driver

SHARED_BYTES = {
    75: 64 << 10,
    80: 163 << 10,
    86: 99 << 10,
    89: 99 << 10,
    90: 227 << 10,
    100: 227 << 10,
    120: 99 << 10,
}
"""The most that one program can have, for each compute capability that the tests compile for."""
TENSOR_COLUMNS = 512

_OLDEST_CAPABILITY = 75
_OLDEST_DRIVER = 12_000


@functools.cache
def capability_of(device: int) -> int:
    """Such as 90 for an H100. It raises if Triton's machine code cannot run on the card, or on its driver."""
    card = torch.cuda.get_device_properties(device)
    capability: int = 10 * card.major + card.minor
    if capability < _OLDEST_CAPABILITY:
        raise RuntimeError(
            f"kernellab's GPU kernels need a card of sm_{_OLDEST_CAPABILITY} (a T4 or an RTX 20) or newer, "
            f"as Triton compiles for no older one, but the {card.name} is sm_{capability}. "
            "Move the tensors to the CPU, or use torch's own operation on this card."
        )
    if (version := driver_version()) < _OLDEST_DRIVER:
        raise RuntimeError(
            f"Triton needs CUDA 12 or newer, but this NVIDIA driver is for CUDA {_dotted(version)}. "
            "Update the driver to release 525 or newer, or move the tensors to the CPU."
        )
    return capability


def driver_version() -> int:
    version = c_int()
    driver.check(driver.library().cuDriverGetVersion(byref(version)))
    return version.value


def check_fits(name: str, shared_bytes: int, tensor_columns: int, device: int) -> None:
    """With too much tensor memory a kernel would load, and then trap."""
    card: Any = torch.cuda.get_device_properties(device)
    for needed, held, what in (
        (shared_bytes, card.shared_memory_per_block_optin, "bytes of shared memory"),
        (tensor_columns, TENSOR_COLUMNS, "columns of tensor memory"),
    ):
        if needed > held:
            raise NotImplementedError(
                f"the kernel {name} needs {needed:,} {what}, but the {card.name} has {held:,} for a program, "
                "so it was not launched. Use torch's own operation for this call."
            )


def check_loaded(status: int) -> None:
    """For the status of loading machine code, which a driver refuses if the assembler is too new for it."""
    if status in (driver.INVALID_IMAGE, driver.NO_BINARY_FOR_GPU, driver.UNSUPPORTED_PTX_VERSION):
        raise RuntimeError(
            f"this NVIDIA driver, for CUDA {_dotted(driver_version())}, cannot load the machine code that "
            f"Triton made (CUDA error {status}). Update the driver, or point TRITON_PTXAS_PATH "
            "(TRITON_PTXAS_BLACKWELL_PATH from sm_100 on) at the ptxas of that CUDA version."
        )
    driver.check(status)


def _dotted(version: int) -> str:
    return f"{version // 1000}.{version % 1000 // 10}"
