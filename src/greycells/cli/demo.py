"""`greycells demo`: watch a network learn, with nothing to download."""

import os
import shlex
import shutil
import sys
import sysconfig
from pathlib import Path
from subprocess import list2cmdline
from typing import Annotated

from greycells.terminal.options import option
from greycells.terminal.output import say

NEXT = """
To try next, on any text file of yours:

    {greycells} train text my.txt -o my.safetensors
    {greycells} sample my.safetensors --prompt "The " --temperature 0.8
    {greycells} evaluate my.safetensors other.txt
    {greycells} tokens "It is the brain, the little grey cells" --window 15"""


def demo(
    max_time: Annotated[float, option("How long to train; 20 by default.", "SECONDS")] = 20.0,
) -> None:
    """Watch a network learn to write. It trains on Python's language reference for 20 seconds."""
    from pydoc_data.topics import topics

    from greycells.tasks.commands.progress import showing_progress
    from greycells.tasks.language.model import LanguageModel

    say("Learning the language reference that ships with Python, one character at a time.")
    # Some topics repeat others' paragraphs, which would leak into the validation blocks.
    paragraphs = dict.fromkeys(p for topic in topics.values() for p in topic.split("\n\n"))
    model = LanguageModel(max_time=max_time)
    with showing_progress(model) as callback:
        model.fit("\n\n".join(paragraphs), callback=callback)
    say("\nIt now writes:\n")
    print(model.generate("The ", length=500, temperature=0.7), flush=True)
    say(NEXT.format(greycells=_command()))


def _command() -> str:
    """How to call this very installation from here, which may not be on the PATH."""
    own, usual = (
        shutil.which("greycells", path=sysconfig.get_path("scripts")),
        shutil.which("greycells"),
    )
    if own and usual and Path(own).samefile(usual):
        return "greycells"
    program, *rest = [own] if own else [sys.executable, "-m", "greycells"]
    if Path(program).parent.is_relative_to(Path.cwd()) and Path(program).parent != Path.cwd():
        program = str(Path(program).relative_to(Path.cwd()))
    return (list2cmdline if os.name == "nt" else shlex.join)([program, *rest])
