"""Rules that hold for the arguments of every command."""

from collections import Counter
from typing import Any

from typer.core import TyperGroup

from greycells.errors import InputError, on_command_line


class Commands(TyperGroup):
    """No option is dropped for being repeated, and messages spell options as a shell does."""

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        name, command, own = super().resolve_command(ctx, args)
        if command is not None:
            _refuse_repeats(command, ctx, own)
        return name, command, own

    def invoke(self, ctx: Any) -> Any:
        token = on_command_line.set(True)
        try:
            return super().invoke(ctx)
        finally:
            on_command_line.reset(token)


def _refuse_repeats(command: Any, parent: Any, args: list[str]) -> None:
    """The parser would keep the last value of an option that takes one."""
    context = command.context_class(command, parent=parent, resilient_parsing=True)
    _, _, given = command.make_parser(context).parse_args(list(args))
    for option, count in Counter(given).items():
        if count > 1 and not option.multiple and (not option.is_flag or option.secondary_opts):
            name = " or ".join([max(option.opts, key=len), *option.secondary_opts])
            raise InputError(f"{name} is given {count} times, but takes one value. Give it once.")
