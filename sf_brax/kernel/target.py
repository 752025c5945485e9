"""The machines that kernels are compiled for."""

import platform
from dataclasses import dataclass

_CUDA_TRIPLE = "nvptx64-nvidia-cuda"


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str
    width: int  # lanes per vector; 1 is the one-lane-per-thread code of a GPU

    @property
    def is_cuda(self) -> bool:
        return self.triple == _CUDA_TRIPLE

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    def has(self, feature: str) -> bool:
        """Return whether the target has a feature, by LLVM's name, such as `avx512f`."""
        return f"+{feature}" in self.features.split(",")

    def describe(self) -> str:
        if self.is_cuda:
            return "CUDA"
        units = [("avx512f", "AVX-512"), ("avx2", "AVX2"), ("neon", "NEON")]
        unit = next((name for feature, name in units if self.has(feature)), self.cpu)
        return f"{unit}, {self.width} lanes"


# The driver translates PTX for the card at hand, so one old architecture serves all newer ones.
CUDA = Target(_CUDA_TRIPLE, "sm_70", "+ptx70", 1)


def portable_cpu() -> Target:
    """Return a target for any recent CPU of this machine's architecture."""
    if platform.machine() == "x86_64":
        return Target("x86_64-unknown-linux-gnu", "x86-64-v3", "+avx2,+fma", 8)
    return Target(f"{platform.machine()}-unknown-linux-gnu", "generic", "+neon", 4)


def host_cpu() -> Target:
    """Return this CPU with its widest vectors, or the portable target if LLVM is not installed."""
    try:
        import llvmlite.binding as llvm
    except ImportError:
        return portable_cpu()
    triple, cpu = llvm.get_process_triple(), llvm.get_host_cpu_name()
    # LLVM cannot list the features of Apple's processors. Elsewhere on ARM it would list SVE, which
    # virtual machines may refuse.
    if (arm := Target(triple, cpu, "+neon,-sve,-sme", 4)).is_arm:
        return arm
    features = llvm.get_host_cpu_features()
    width = 16 if features.get("avx512f") else 8 if features.get("avx2") else 4
    return Target(triple, cpu, features.flatten(), width)


def cpu_has_bf16() -> bool:
    """Return whether this CPU multiplies bfloat16 matrices natively."""
    return any(map(host_cpu().has, ("avx512bf16", "amx-bf16")))
