"""The instruction set to compile for, and the register tile that suits it."""

import os
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from llvmlite import binding

from greycells.backends.cpu.cores import sysctl
from greycells.errors import InputError

# The extensions of Arm that kernels use, as LLVM, Linux and macOS name them.
_ARM = {"bf16": ("bf16", "FEAT_BF16"), "dotprod": ("asimddp", "FEAT_DotProd")}


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def lanes(self) -> int:
        """Floats in a vector register."""
        return 16 if self.has("avx512f") else 8 if self.has("avx2") else 4

    @property
    def tile(self) -> tuple[int, int]:
        """Rows by vectors of sums: as many as leave a register for each weight vector and input."""
        if self.has("avx512f"):
            return 6, 4  # of 32 registers
        if self.is_arm:
            return 5, 4  # of 32, where each row's input stays in a register of its own
        return (6, 2) if self.has("fma") else (4, 2)  # of 16

    @property
    def panel(self) -> int:
        """The columns that a tile covers."""
        return self.lanes * self.tile[1]

    @property
    def has_bfloat16(self) -> bool:
        return self.has("avx512bf16") or (self.is_arm and self.has("bf16"))

    @property
    def bfloat16_pays(self) -> bool:
        """Some of Intel's chips have the dot product too, but it is not known to gain there."""
        return self.has_bfloat16 and (self.is_arm or self.cpu.startswith("znver"))

    @property
    def has_int8_dot(self) -> bool:
        """Whether one instruction sums four products of bytes: VNNI, or Arm's `sdot`."""
        vnni = "avx512vnni" if self.has("avx512f") else "avxvnni"
        return self.has("dotprod" if self.is_arm else vnni)

    @property
    def int8_pays(self) -> bool:
        """Without that, AVX2 takes three instructions, which is still twice float32's speed."""
        return self.has_int8_dot or self.has("avx512bw" if self.has("avx512f") else "avx2")


@cache
def host_target() -> Target:
    triple, cpu = binding.get_process_triple(), binding.get_host_cpu_name()
    if Target(triple, cpu, "").is_arm:
        return arm_target(triple, *(name for name, known in _ARM.items() if _arm_has(*known)))
    return Target(triple, cpu, binding.get_host_cpu_features().flatten())


def arm_target(triple: str, *extensions: str) -> Target:
    """NEON, and nothing that the CPU's name alone implies: a virtual machine may lack it.

    LLVM's own list will not do. It never has bfloat16, and it is empty on macOS. On an Apple M4
    under Linux it has SVE2, whose instructions run there only in the streaming mode.
    """
    return Target(triple, "generic", ",".join(f"+{name}" for name in ("neon", *extensions)))


def _arm_has(linux_name: str, apple_name: str) -> bool:
    if sys.platform == "darwin":
        return bool(sysctl(f"hw.optional.arm.{apple_name}"))
    with suppress(OSError):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        cores = [line.split() for line in lines if line.startswith("Features")]
        return bool(cores) and all(linux_name in features for features in cores)
    return False


def chosen_target() -> Target:
    """This CPU, held to an older instruction set if GREYCELLS_TARGET names one."""
    return _named(os.environ.get("GREYCELLS_TARGET") or "host")


@cache
def _named(name: str) -> Target:
    host = host_target()
    choices = {"host": host}
    if host.has("avx2") and host.has("fma"):
        choices["avx2"] = Target(host.triple, "haswell", "+avx,+avx2,+fma,+prfchw")
    if host.is_x86:
        choices["sse2"] = Target(host.triple, "x86-64", "")
    if host.is_arm:
        choices["neon"] = arm_target(host.triple)
    if name not in choices:
        raise InputError(f"GREYCELLS_TARGET is {name!r}; this CPU can run {', '.join(choices)}.")
    return choices[name]
