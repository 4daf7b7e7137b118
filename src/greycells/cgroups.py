"""What Linux's control groups allow this process, as containers and batch schedulers set it."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath


def group_folders(controller: str, root: Path) -> Iterator[Path]:
    """This process's group and those above it, in either version of their layout."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                mount = root / "sys/fs/cgroup" / (controllers and controller)
                group = PurePosixPath(path.lstrip("/"))
                yield from (mount / folder for folder in (group, *group.parents))
