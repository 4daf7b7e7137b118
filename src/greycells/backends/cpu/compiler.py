"""Turn emitted code into machine code, and keep that on disk for next time.

A cache entry is named by a hash of everything that its code depends on, and starts with a hash
of that name and the code. So a damaged, misplaced or half-written entry is never run.
An entry's date is that of its last use, so those of earlier versions grow old and are removed.
"""

import contextlib
import hashlib
import logging
import os
import time
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path

import llvmlite
from llvmlite import binding

from greycells.backends.compile_time import durations
from greycells.backends.cpu.code import ENTRY, Code
from greycells.backends.cpu.target import Target
from greycells.forking import lock_for_forks

KEPT_SECONDS, KEPT_BYTES = 30 * 86_400, 200 << 20

logger = logging.getLogger("greycells")
_addresses: dict[str, int] = {}
_lock = lock_for_forks()  # a child must not inherit LLVM in the middle of a compilation


def native_function(target: Target, identity: str, write: Callable[[], Code]) -> int:
    """The address of the function that `write` emits. `identity` tells it from all others."""
    name = hashlib.sha256(f"{_EMITTER_VERSION} {target} {identity}".encode()).hexdigest()
    with _lock:
        if name not in _addresses:
            _addresses[name] = _load(target, _cached(name, lambda: machine_code(write())))
        return _addresses[name]


def cache_folder() -> Path:
    if chosen := os.environ.get("GREYCELLS_CACHE"):
        return Path(chosen)
    import platformdirs

    return platformdirs.user_cache_path("greycells") / "kernels"


def _cached(name: str, build: Callable[[], bytes]) -> bytes:
    path = cache_folder() / name
    if code := _code_in(path):
        with contextlib.suppress(OSError):
            os.utime(path)
        return code
    _announce()
    start = time.perf_counter()
    code = build()
    durations.append(time.perf_counter() - start)
    with contextlib.suppress(OSError):  # a read-only cache only costs time
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.write_bytes(_seal(name, code) + code)
        _prune(path.parent)
    return code


def _code_in(path: Path) -> bytes | None:
    with contextlib.suppress(OSError):
        entry = path.read_bytes()
        if entry[:32] == _seal(path.name, entry[32:]):
            return entry[32:]
    return None


def _seal(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()


@cache  # once in a process
def _prune(folder: Path) -> None:
    """Remove the entries used longest ago. The folder may be the user's, so nothing else goes."""
    entries = {path: path.stat() for path in folder.glob("[0-9a-f]" * 64)}
    total = 0
    for path, status in sorted(entries.items(), key=lambda entry: -entry[1].st_mtime):
        total += status.st_size
        if (total > KEPT_BYTES or status.st_mtime < time.time() - KEPT_SECONDS) and _code_in(path):
            path.unlink()


@cache
def _announce() -> None:
    logger.info("Compiling kernels for this CPU. They are kept, so this happens only once.")


def _emitter_version() -> str:
    package = Path(__file__).parents[2]
    digest = hashlib.sha256(f"{llvmlite.__version__} {object.__basicsize__}".encode())
    for path in sorted([*package.glob("graph/**/*.py"), *package.glob("backends/**/*.py")]):
        digest.update(path.read_bytes())
    return digest.hexdigest()


# Taken at import, since an upgrade may replace the files under a running process.
_EMITTER_VERSION = _emitter_version()


def machine_code(code: Code) -> bytes:
    machine = _machine(code.target)
    return bytes(machine.emit_object(_optimised(code, machine)))


def linked_code(functions: Mapping[str, Code]) -> bytes:
    """One object with these functions under these names, by which they may call each other."""
    with _lock:
        machine = _machine(next(iter(functions.values())).target)
        modules = [_optimised(code, machine) for code in functions.values()]
        for name, module in zip(functions, modules, strict=True):
            module.get_function(ENTRY).name = name
        for module in modules[1:]:
            modules[0].link_in(module)
        return bytes(machine.emit_object(modules[0]))


def assembly(code: Code) -> str:
    machine = _machine(code.target)
    return str(machine.emit_assembly(_optimised(code, machine)))


def _optimised(code: Code, machine: binding.TargetMachine) -> binding.ModuleRef:
    code.builder.ret_void()
    code.module.data_layout = str(machine.target_data)
    module = binding.parse_assembly(str(code.module))
    module.verify()
    options = binding.create_pipeline_tuning_options(speed_level=1)
    options.loop_unrolling = options.loop_vectorization = options.slp_vectorization = False
    passes = binding.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    return module


def _machine(target: Target) -> binding.TargetMachine:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    # The loader may put code and its constants over 2 GB apart, where the small model would abort.
    return binding.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=2, codemodel="jitdefault", jit=True
    )


def _load(target: Target, code: bytes) -> int:
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), _machine(target))
    engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    address = int(engine.get_function_address(ENTRY))
    engine.detach()  # never freed: a helper thread may still be inside it as Python exits
    return address
