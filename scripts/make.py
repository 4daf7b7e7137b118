"""What `make demo` and `make test` do, on any system and from any Python 3.6 or later.

Each makes the virtual environment `.venv` if it is missing or unusable, and installs into it.
"""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
VENV = ROOT / ".venv"
OLDEST = (3, 11)
NO_WHEELS = (
    "The installation failed. Some of the dependencies have no wheels for Intel Macs, 32-bit "
    "systems or Windows on Arm; docs/platforms.md says what to do there."
)


def program(name, environment=VENV):
    return str(environment / ("Scripts" if os.name == "nt" else "bin") / name)


def succeeds(*command, quiet=False):
    output = subprocess.DEVNULL if quiet else None
    try:
        return subprocess.call(command, cwd=str(ROOT), stdout=output, stderr=output) == 0
    except OSError:
        return False


def is_recent(*python, needs="venv"):
    check = f"import sys, {needs}; sys.exit(sys.version_info < {OLDEST})"
    return succeeds(*python, "-c", check, quiet=True)


def make_environment():
    """From this Python, or a newer one that is installed, or else one that uv fetches."""
    versions = [f"3.{minor}" for minor in (13, 12, 11, 14)]
    others = [["py", f"-{v}"] if os.name == "nt" else [f"python{v}"] for v in versions]
    for python in [[sys.executable], *others]:
        if is_recent(*python) and succeeds(*python, "-m", "venv", "--clear", str(VENV), quiet=True):
            return
    print(
        "greycells needs Python {}.{} or later. Fetching one with uv.".format(*OLDEST), flush=True
    )
    shutil.rmtree(str(VENV), ignore_errors=True)
    with tempfile.TemporaryDirectory() as folder:
        uv = shutil.which("uv")
        if not uv:
            succeeds(sys.executable, "-m", "venv", folder)
            succeeds(program("python", Path(folder)), "-m", "pip", "install", "--quiet", "uv")
            uv = program("uv", Path(folder))
        if not succeeds(uv, "venv", "--quiet", "--seed", "--python", versions[0], str(VENV)):
            shutil.rmtree(str(VENV), ignore_errors=True)
            sys.exit(
                "No recent Python could be found or fetched. Install one from python.org, or "
                "python3-venv on Debian, Ubuntu and Raspberry Pi OS, and try again."
            )


def install(extras=""):
    """Again whenever pyproject.toml has changed."""
    if not is_recent(program("python"), needs="pip"):
        make_environment()
    wanted = hashlib.sha256((ROOT / "pyproject.toml").read_bytes()).hexdigest()
    stamp = VENV / f"installed{extras}"
    if not (stamp.exists() and stamp.read_text() == wanted):
        if not succeeds(program("python"), "-m", "pip", "install", "--quiet", "-e", f".{extras}"):
            sys.exit(NO_WHEELS)
        stamp.write_text(wanted)


def demo():
    install()
    return succeeds(program("greycells"), "demo")


def dev():
    install("[dev]")
    return True


def test():
    dev()
    has_browser = any(map(shutil.which, ("chromium", "chromium-browser", "google-chrome")))
    if not (has_browser or succeeds(program("playwright"), "install", "chromium")):
        print("Chromium is missing and could not be downloaded: its tests will be skipped.")
    return succeeds(program("pytest"), "-n", "2", "--dist", "loadfile", "-rs")


if __name__ == "__main__":
    targets = {"demo": demo, "dev": dev, "test": test}
    if len(sys.argv) != 2 or sys.argv[1] not in targets:
        sys.exit(f"Name one of these: {', '.join(targets)}.")
    sys.exit(not targets[sys.argv[1]]())
