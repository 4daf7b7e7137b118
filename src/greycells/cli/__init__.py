"""The command line. A command parses, calls the library and prints.

Commands import the library when they run, so that `--help` pays for none of it.
"""

import os
import signal
import sys

import typer

from greycells.cli import demo, describe, evaluate, exchange, inspect, language, predict, train
from greycells.cli.parsing import Commands
from greycells.errors import InputError, TrainingError
from greycells.terminal.output import say, show_notices, standard_streams

app = typer.Typer(
    cls=Commands,
    help="Train recurrent networks on your own files, and use them.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(demo.demo)
app.add_typer(train.app, name="train")
for command in (
    language.sample,
    predict.predict,
    evaluate.evaluate,
    inspect.inspect,
    language.neighbours,
    describe.info,
    describe.tokens,
):
    app.command()(command)
app.command("import")(exchange.import_)
app.command()(exchange.export)


def _read_arguments_as_utf8() -> None:
    """Start again in UTF-8 mode if the locale knows only ASCII, and an argument is something else.

    Decoding the arguments here would mend a prompt, but the files that they name would not open.
    """
    if sys.getfilesystemencoding() == "ascii" and not "".join(sys.argv).isascii():
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])


def main() -> None:
    _read_arguments_as_utf8()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    show_notices()
    try:
        with standard_streams():
            # Click would expand ~, %PATH% and * in every argument, even a prompt.
            app(prog_name="greycells", windows_expand_args=False)
    except InputError as error:
        say(f"Error: {error}")
        sys.exit(2)
    except TrainingError as error:
        say(f"Error: {error}")
        sys.exit(1)
    except MemoryError:
        say("Error: there is not enough memory. Choose a smaller model, batch or count.")
        sys.exit(1)
