"""Run greycells as on Arm boards and on Windows, under emulation; or `here`, on this machine.

Each gets the demo, the kernels' gradient checks, a stream, and a kill and resume. Emulation shows
results, never speed. It needs Debian on x86-64, and keeps what it downloads in `.platforms/`.
"""

import argparse
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
import tomllib
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
DEPENDENCIES = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
FOLDER = Path(os.environ.get("GREYCELLS_PLATFORMS") or ROOT / ".platforms")

# QEMU's CPU; then the implementer, part and features in /proc/cpuinfo.
BOARDS = {
    "raspberry-pi-4": ("cortex-a72", "0x41", "0xd08", "fp asimd"),
    "graviton-3": ("max", "0x41", "0xd40", "fp asimd asimddp sve bf16 i8mm"),
    "apple-m4-vm": ("max,sve=off", "0x61", "0x000", "fp asimd asimddp bf16 sve2 sme"),
}
TEXT = "It is the brain, the little grey cells on which one must rely. " * 30


@dataclass
class Platform:
    python: list[str]
    variables: dict[str, str] = field(default_factory=dict)
    precision: list[str] = field(default_factory=list)  # what "auto" must be, if that is known
    kill: list[str] | None = None  # a command, if killing the process that we started will not do

    def start(self, folder, *arguments):
        variables = {k: v for k, v in os.environ.items() if not k.startswith("OPENBLAS")}
        variables.pop("GREYCELLS_TARGET", None)
        return subprocess.Popen(  # Wine needs pipes for all three streams
            [*self.python, *map(str, arguments)],
            cwd=folder,
            env=variables | self.variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )

    def run(self, folder, *arguments):
        process = self.start(folder, *arguments)
        output = process.communicate()[0].decode(errors="replace")
        if process.returncode:
            sys.exit(f"{output}\n{arguments} ended with the status {process.returncode}.")
        return output


def shell(script, folder):
    subprocess.run(["bash", "-euc", script], cwd=folder, check=True)


def made(name, build):
    """A folder, which is built again when the dependencies change."""
    folder, stamp = FOLDER / name, hashlib.sha256(repr(DEPENDENCIES).encode()).hexdigest()
    if not (folder / stamp).exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        build(folder)
        (folder / stamp).touch()
    return folder


def install_wheels(target, version, platforms, *more):
    options = ["--quiet", "--no-compile", "--only-binary=:all:", "--python-version", version]
    options += [f"--platform={platform}" for platform in platforms]
    pip = [sys.executable, "-m", "pip", "install", "--target", str(target)]
    subprocess.run([*pip, *options, *DEPENDENCIES, *more], check=True)


def build_arm(folder):
    shell(
        """
        mkdir -p lists/partial debs/partial; : >status
        o="-qq -oAPT::Architecture=arm64 -oAPT::Architectures=arm64 -oDir::State::Lists=$PWD/lists"
        o="$o -oDir::State::status=$PWD/status -oDir::Cache=$PWD -oDir::Cache::Archives=$PWD/debs"
        o="$o -oAPT::Sandbox::User=$(id -un)"
        apt-get $o update
        apt-get $o install -yd --no-install-recommends python3 libstdc++6
        for package in debs/*.deb; do dpkg -x "$package" root; done
        apt-get -qq -oAPT::Sandbox::User="$(id -un)" download qemu-user-static
        dpkg -x qemu*.deb qemu
        """,
        folder,
    )
    version = (folder / "root/usr/bin/python3").resolve().name.removeprefix("python")
    tags = [f"manylinux{tag}_aarch64" for tag in ("_2_28", "_2_27", "2014")]
    install_wheels(folder / "site", version, tags)


def arm(name):
    folder, (cpu, implementer, part, features) = made("arm", build_arm), BOARDS[name]
    board = folder / name
    if not board.exists():
        (board / "proc").mkdir(parents=True)
        for top in ("lib", "usr"):
            (board / top).symlink_to(folder / "root" / top)
    (board / "proc/cpuinfo").write_text(
        f"processor\t: 0\nFeatures\t: {features}\n"
        f"CPU implementer\t: {implementer}\nCPU part\t: {part}\n"
    )
    qemu = [str(folder / "qemu/usr/bin/qemu-aarch64-static"), "-cpu", cpu, "-L", str(board)]
    return Platform(
        [*qemu, str(folder / "root/usr/bin/python3")],
        {
            "PYTHONPATH": f"{ROOT / 'src'}:{folder / 'site'}",
            "GREYCELLS_CACHE": str(folder / "kernels"),
        },
        ["bfloat16" if "bf16" in features else "float32"],
    )


def build_windows(folder):
    for tool in ("wine", "x86_64-w64-mingw32-ld", "micromamba"):
        if not shutil.which(tool):
            sys.exit(
                f"{tool} is missing. This needs micromamba, and Debian's packages wine, wine64 and "
                "binutils-mingw-w64-x86-64."
            )
    shell(
        rf"""
        micromamba create -qy -p "$PWD/py" --platform win-64 -c conda-forge python=3.12 >/dev/null
        rm py/DLLs/_wmi.pyd  # Wine 8 lacks a function that it needs
        # Wheels that are built with Rust need this library.
        printf '%s\n' 'LIBRARY bcryptprimitives' EXPORTS >b.def
        echo 'ProcessPrng = advapi32.SystemFunction036' >>b.def
        x86_64-w64-mingw32-as -o empty.o </dev/null
        x86_64-w64-mingw32-ld --shared -e 0 -o py/bcryptprimitives.dll empty.o b.def
        WINEPREFIX={folder / "prefix"} WINEDEBUG=-all wine winecfg -v win10 2>/dev/null
        """,
        folder,
    )
    site = folder / "py/Lib/site-packages"
    install_wheels(site, "3.12", ["win_amd64"], "colorama", "pytest", "hypothesis")


def windows():
    folder = made("windows", build_windows)
    variables = {
        "WINEPREFIX": str(folder / "prefix"),
        "WINEDEBUG": "-all",
        "WINEDLLOVERRIDES": "ucrtbase=n,b;mscoree=;mshtml=",
        "WINEPATH": f"Z:{folder / 'py/Library/bin'}",
        "PYTHONPATH": f"Z:{ROOT / 'src'}",
        "GREYCELLS_CACHE": f"Z:{folder / 'kernels'}",
    }
    return Platform(["wine", str(folder / "py/python.exe")], variables, [], ["wineserver", "-k9"])


def kernels(platform, folder):
    print(platform.run(folder, ROOT / "scripts/platform_checks.py", *platform.precision), end="")


def demo(platform, folder):
    assert "It now writes" in platform.run(folder, "-m", "greycells", "demo", "--max-time", "1")


def kill_and_resume(platform, folder):
    (folder / "text.txt").write_text(TEXT)
    train = ["-m", "greycells", "train", "text", "text.txt", "-o", "model.safetensors"]
    train += ["--hidden-size", "16"]
    with platform.start(folder, *train, "--steps", "100000000") as process:
        while not (folder / "model.safetensors.checkpoint").exists():
            assert process.poll() is None, process.stdout.read().decode(errors="replace")
            time.sleep(0.2)
        if platform.kill:
            subprocess.run(platform.kill, env=os.environ | platform.variables, check=True)
        process.kill()
    output = platform.run(folder, *train, "--resume", "--max-time", "1")
    assert "Resuming after step" in output and "Saved" in output, output


def command_line(platform, folder):
    """A prompt is not expanded, and a reader that leaves early is no error."""
    prompt = "~ %PATH% *"
    sample = "-m", "greycells", "sample", "model.safetensors"
    assert prompt in platform.run(folder, *sample, "--prompt", prompt, "--length", "1")
    with platform.start(folder, *sample, "--length", "10000000") as process:
        process.stdout.read(2000)
        process.stdout.close()
        assert process.wait() == 0


def files(platform, folder):
    """Where the tests' own tools are installed."""
    tests = [
        ROOT / "tests" / name for name in ("storage/test_atomic.py", "backends/test_threads.py")
    ]
    options = ["-q", "--noconftest", "-p", "no:cacheprovider"]
    print(platform.run(folder, "-m", "pytest", *options, *tests).splitlines()[-1])


def main():
    names = [*BOARDS, "windows"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "platforms", nargs="*", default=names, help=f"of {', '.join(names)} and here"
    )
    parser.add_argument("--quick", action="store_true", help="only the kernels and the stream")
    options = parser.parse_args()
    for name in options.platforms:
        if name not in (*names, "here"):
            parser.error(f"There is no platform {name}.")
        platform = arm(name) if name in BOARDS else windows() if name == "windows" else None
        steps = [kernels, demo, kill_and_resume, command_line, *[files] * (name == "windows")]
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            for step in steps[:1] if options.quick else steps:
                start = time.monotonic()
                step(platform or Platform([sys.executable]), Path(folder))
                print(
                    f"{name}: {step.__name__} passed in {time.monotonic() - start:.0f} s",
                    flush=True,
                )


if __name__ == "__main__":
    main()
