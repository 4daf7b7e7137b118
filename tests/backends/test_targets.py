"""The code written for each instruction set, whether or not this CPU can run it."""

import re
import sys
from pathlib import Path

import pytest

from greycells import InputError, cell, gelu, sin
from greycells.backends import make_backend
from greycells.backends.cpu import elementwise, matmul, packing, softmax, target, threads
from greycells.backends.cpu.code import Code
from greycells.backends.cpu.compiler import assembly
from greycells.backends.cpu.formats import BFLOAT16, FLOAT32, INT8
from greycells.backends.cpu.head_scan import HeadPlan, head_kernel
from greycells.backends.cpu.launcher import written
from greycells.backends.cpu.scan_kernel import scan_kernel
from greycells.backends.cpu.scan_plan import ScanPlan
from greycells.backends.cpu.target import Target, arm_target
from greycells.backends.cpu.tiles import panel_code
from greycells.cells import CELLS
from greycells.graph.heads.differentiation import differentiate
from greycells.graph.heads.lowering import head_step
from greycells.graph.lowering import Extras, step_of

X86, ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"


def assert_self_contained(listing):
    """A symbol that is named but not defined would crash the process that loads the code."""
    named = re.findall(r"^\s+(?:callq?|jmpq?|bl|b)\s+\*?([A-Za-z_][\w.]*)", listing, re.M)
    named += re.findall(r"^\s+movabsq\s+\$([A-Za-z_][\w.]*)", listing, re.M)
    defined = re.findall(r"^([\w.]+):", listing, re.M)
    assert set(named) <= {*defined, "_GLOBAL_OFFSET_TABLE_"}


AVX2, AVX512 = "+avx,+avx2,+fma", "+avx2,+fma,+avx512f,+avx512bw"
CHIPS = {
    "avx2": (Target(X86, "haswell", AVX2), FLOAT32, r"vfmadd\w+ps\s.*ymm"),
    "avx2-int8": (Target(X86, "haswell", AVX2), INT8, r"vpmaddubsw\s.*ymm"),
    "avx2-vnni": (Target(X86, "alderlake", f"{AVX2},+avxvnni"), INT8, r"vpdpbusd\s.*ymm"),
    "avx512": (Target(X86, "skylake-avx512", AVX512), FLOAT32, r"vfmadd\w+ps\s.*zmm"),
    "avx512-int8": (Target(X86, "skylake-avx512", AVX512), INT8, r"vpmaddubsw\s.*zmm"),
    "avx512-vnni": (Target(X86, "znver4", f"{AVX512},+avx512vnni"), INT8, r"vpdpbusd\s.*zmm"),
    "avx512-bfloat16": (Target(X86, "znver4", f"{AVX512},+avx512bf16"), BFLOAT16, r"vdpbf16ps\s"),
    "neon": (arm_target(ARM), FLOAT32, r"fmla\s+v\d+\.4s"),
    "neon-bfloat16": (arm_target(ARM, "bf16"), BFLOAT16, r"bfdot\s"),
    "neon-int8": (arm_target(ARM, "dotprod"), INT8, r"sdot\s"),
}


@pytest.mark.parametrize(("chip", "format", "wanted"), CHIPS.values(), ids=CHIPS)
def test_kernels_use_the_instruction_set_and_nothing_from_outside(chip, format, wanted):
    plan = ScanPlan(step_of(CELLS["gru_norm"]).program(Extras()))
    kernels = [
        panel_code(chip, format, transposed=False),
        written(chip, scan_kernel, plan=plan, format=format),
        written(chip, packing._pack_transposed, format=format),
        written(chip, matmul._matmul, format=format, transposed=True),
        written(chip, softmax.cross_entropy, gradient=True),
        written(chip, softmax.draw),
        written(chip, elementwise.dropout),
        threads._lead(Code(chip, threads._LEAD)),
    ]
    listings = list(map(assembly, kernels))
    assert re.search(wanted, listings[0])
    assert ("zmm" in "".join(listings)) == chip.has("avx512f")
    for listing in listings:
        assert_self_contained(listing)


@pytest.mark.parametrize(
    ("target", "wanted"),
    [
        (Target(X86, "haswell", "+avx,+avx2,+fma"), r"vfmadd\w+ps\s.*ymm"),
        (Target(X86, "skylake-avx512", "+avx2,+fma,+avx512f"), r"vfmadd\w+ps\s.*zmm"),
        (Target(ARM, "generic", "+neon"), r"fmla\s+v\d+\.4s"),
    ],
    ids=["avx2", "avx512", "neon"],
)
def test_matrix_states_are_vectorised_at_any_size(target, wanted):
    @cell
    def outer(p, x, memory):
        memory = sin(p.linear("a", x))[:, None] * memory + gelu(x)[None, :]
        return memory @ x, memory

    forward = head_step(outer, 21, 19, 1).programs(Extras()).step
    for program in (forward, differentiate(forward)):
        listing = assembly(written(target, head_kernel, plan=HeadPlan(target, program)))
        assert re.search(wanted, listing)
        assert_self_contained(listing)


def test_an_unknown_target_is_refused(monkeypatch):
    monkeypatch.setenv("GREYCELLS_TARGET", "avx1024")
    with pytest.raises(InputError, match="'avx1024'; this CPU can run host"):
        make_backend()


@pytest.mark.parametrize(
    ("features", "wanted"),
    [
        ("fp asimd", "+neon"),
        ("asimddp bf16 sve2 sme", "+neon,+bf16,+dotprod"),
        ("sve bf16", "+neon,+bf16"),
    ],
)
def test_arm_gets_neon_and_its_own_bfloat16_but_never_sve(monkeypatch, features, wanted):
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setattr(target.binding, "get_process_triple", lambda: ARM)
    monkeypatch.setattr(Path, "read_text", lambda _: f"processor\t: 0\nFeatures\t: {features}\n")
    found = target.host_target.__wrapped__()
    assert (found.cpu, found.features) == ("generic", wanted)
    assert found.bfloat16_pays == ("bf16" in features)
