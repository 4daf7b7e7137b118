"""Each kernel compiles for an H100, and fits there. That takes no GPU, but a process of its own.

As a program, this takes further cases, each as cell,hidden,batch,precision.
"""

import os
import re
import subprocess
import sys
import tempfile
from types import SimpleNamespace

import numpy as np
import triton
from triton.backends.compiler import GPUTarget

from greycells import Recurrent
from greycells.backends import make_backend
from greycells.backends.arrays import add, fill
from greycells.backends.cuda.tiling import Chip
from greycells.backends.protocol import RuntimeScalar, Sampling

SCANS = [
    "lstm,256,64,tf32",  # the weights stay in the blocks, which wait for each other
    "gru_norm,50,20,float32",  # a block has a sequence in its registers, and takes sums
    "gru,16,600,float32",  # a block has whole rows
    "gru,1024,64,tf32",  # the weights come from the cache at every step
    "rnn_relu,2048,256,bfloat16",  # a launch for each step
    "mingru,40,8,float32",  # a parallel scan
]
MOST_SPILLED = 256  # bytes for each thread


def test_every_kernel_compiles_for_sm_90(tmp_path):
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, __file__], env=environment, stdout=subprocess.PIPE, text=True, check=True
    )
    names = [line.split()[0] for line in done.stdout.splitlines()]
    assert sum(name.endswith("scan") for name in names) == 2 * len(SCANS)
    assert set(names) == {
        *("scan", "parallel_scan", "register_scan", "apply", "take_rows", "add_runs", "dot_rows"),
        *("dropout", "uniform", "cross_entropy", "round_to_tf32"),
    }


def compile_in_place_of_launching():
    """The backend works on the host's tensors, so Triton sees the very arguments of a real run."""
    from greycells.backends import cuda
    from greycells.backends.cuda.launcher import Launcher

    run, start, seen = triton.JITFunction.run, Launcher.__init__, set()

    def start_on_the_host(gpu, *arguments):
        with triton.knobs.runtime.scope():
            triton.knobs.runtime.interpret = True
            start(gpu, *arguments)
        gpu.chip = Chip()

    def compile_only(kernel, *arguments, **options):
        compiled = run(kernel, *arguments, **options | {"warmup": True})
        if compiled.hash not in seen:
            seen.add(compiled.hash)
            check_fit(compiled)

    driver = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda _: 0,
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
    )
    triton.runtime.driver.set_active(driver)
    triton.JITFunction.run, Launcher.__init__ = compile_only, start_on_the_host
    cuda.check_gpu = lambda _: None


def check_fit(compiled):
    with tempfile.NamedTemporaryFile() as file:
        file.write(compiled.asm["cubin"])
        file.flush()
        tool = triton.knobs.nvidia.cuobjdump.path
        usage = subprocess.check_output([tool, "-res-usage", file.name], text=True)
    registers, spilled = map(int, re.search(r"REG:(\d+) STACK:(\d+)", usage).groups())
    shared = compiled.metadata.shared
    print(compiled.name, f"{shared=} {registers=} {spilled=}", flush=True)
    assert shared <= Chip().shared_bytes
    assert spilled <= MOST_SPILLED


def use_every_operation(gpu):
    matrix, vector, rows = gpu.full(0.0, 40, 70), gpu.full(0.0, 40), np.zeros(40, np.int32)
    tokens = np.zeros((3, 40), np.int32)

    def work():
        gpu.apply(fill, vector, RuntimeScalar(0.5))
        gpu.dropout(matrix, 0.5, RuntimeScalar(1), 1)

    work()
    gpu.repeatable(work)(1)
    gpu.apply(add, matrix, matrix, rows=rows)
    gpu.take_rows(matrix[:, :1], rows)
    gpu.add_rows(matrix, matrix, rows)
    gpu.add_scaled_rows(matrix, rows[:9], matrix, rows[:9], vector[:9])
    gpu.dot_rows(matrix, rows, matrix, rows)
    gpu.cross_entropy(matrix, rows)
    gpu.cross_entropy(gpu.full(0.0, 40, 5000), rows, 0.5)
    gpu.draw(matrix, Sampling(0), rows, tokens)


if __name__ == "__main__":
    compile_in_place_of_launching()
    use_every_operation(make_backend(device="cuda"))
    for case in sys.argv[1:] or SCANS:
        name, hidden, batch, precision = case.split(",")
        layer = Recurrent(name, 16, int(hidden), precision=precision, device="cuda")
        outputs, _, backward = layer.vjp(np.zeros((int(batch), 40 if name == "mingru" else 2, 16)))
        backward(outputs)
