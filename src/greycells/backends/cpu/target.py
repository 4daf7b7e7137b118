"""The instruction set to compile for, and the register tile that suits it."""

import ctypes
import os
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from llvmlite import binding

from greycells.errors import InputError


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


@cache
def host_target() -> Target:
    triple, cpu = binding.get_process_triple(), binding.get_host_cpu_name()
    if Target(triple, cpu, "").is_arm:
        return arm_target(triple, _arm_has_bfloat16())
    return Target(triple, cpu, binding.get_host_cpu_features().flatten())


def arm_target(triple: str, bfloat16: bool) -> Target:
    """NEON, and nothing that the CPU's name alone implies: a virtual machine may lack it.

    LLVM's own list will not do. It never has bfloat16, and it is empty on macOS. On an Apple M4
    under Linux it has SVE2, whose instructions run there only in the streaming mode.
    """
    return Target(triple, "generic", f"+neon{',+bf16' * bfloat16}")


def _arm_has_bfloat16() -> bool:
    if sys.platform == "darwin":
        found, size = ctypes.c_int(0), ctypes.c_size_t(4)
        ask = ctypes.CDLL(None).sysctlbyname
        ask(
            b"hw.optional.arm.FEAT_BF16",
            ctypes.byref(found),
            ctypes.byref(size),
            None,
            ctypes.c_size_t(0),
        )
        return bool(found.value)
    with suppress(OSError):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        cores = [line.split() for line in lines if line.startswith("Features")]
        return bool(cores) and all("bf16" in features for features in cores)
    return False


def chosen_target() -> Target:
    """This CPU, held to an older instruction set if GREYCELLS_TARGET names one."""
    return _named(os.environ.get("GREYCELLS_TARGET") or "host")


@cache
def _named(name: str) -> Target:
    host = host_target()
    choices = {"host": host}
    if host.has("avx2") and host.has("fma"):
        choices["avx2"] = Target(host.triple, "haswell", "+avx,+avx2,+fma")
    if host.is_x86:
        choices["sse2"] = Target(host.triple, "x86-64", "")
    if host.is_arm:
        choices["neon"] = arm_target(host.triple, bfloat16=False)
    if name not in choices:
        raise InputError(f"GREYCELLS_TARGET is {name!r}; this CPU can run {', '.join(choices)}.")
    return choices[name]
