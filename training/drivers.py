"""Refuses a GPU that this PyTorch cannot use: going on without it would take hours."""

import re

import torch

from datasets_spec.errors import NoisydtError

HOW = "see GPUs in docs/training.md"
OR_THE_CPU = "Or, to use the CPU, put CUDA_VISIBLE_DEVICES= before the command."


def has_usable_gpu() -> bool:
    if torch.cuda.is_available():
        _require_kernels()
        return True
    if torch.cuda.device_count():  # which asks the driver, not CUDA
        raise NoisydtError(f"{_why_cuda_fails()} {OR_THE_CPU}")
    return False


def _why_cuda_fails() -> str:
    reason = "CUDA does not start"
    try:
        torch.cuda.init()
    except RuntimeError as error:
        reason = str(error).partition(". ")[0]
    if "too old" not in reason:
        return f"PyTorch cannot use this machine's GPU: {reason}. Check it with nvidia-smi."
    return (
        f"{reason} for this PyTorch, which is built for CUDA {torch.version.cuda}. Update the "
        f"driver, or install the build for CUDA 12.6: {HOW}."
    )


def _require_kernels() -> None:
    """A kernel runs on later GPUs of its own generation, and PTX on all later ones."""
    built = re.findall(r"(sm|compute)_(\d+)", " ".join(torch.cuda.get_arch_list()))
    major, minor = torch.cuda.get_device_capability()
    earlier = [(kind, int(number)) for kind, number in built if int(number) <= 10 * major + minor]
    if not built or any(kind == "compute" or number // 10 == major for kind, number in earlier):
        return
    age, build = ("new", "13.0 or later") if earlier else ("old", "12.6")
    raise NoisydtError(
        f"The {torch.cuda.get_device_name()} (compute capability {major}.{minor}) is too {age} for "
        f"this PyTorch, which is built for CUDA {torch.version.cuda}. Install the build for CUDA "
        f"{build}: {HOW}. {OR_THE_CPU}"
    )
