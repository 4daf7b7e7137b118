"""Files of plain numbers for a network: sound, a table or a .ts file."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from greycells.errors import InputError
from greycells.terminal.output import as_json
from greycells.terminal.requests import PredictRequest

if TYPE_CHECKING:
    from greycells.backends.protocol import Array
    from greycells.models.network import Network
    from greycells.readers.tables import Table
    from greycells.readers.ts_files import Case
    from greycells.tasks.task import Task

MOST_CHANNELS = 64
_TABLES = (".csv", ".tsv", ".xlsx", ".xlsm", ".jsonl", ".parquet")


def predict(model: Network, request: PredictRequest) -> Iterator[str] | None:
    """For a network that has no task. Sound is written to the output, and numbers are returned."""
    from greycells.readers.audio import is_audio

    if isinstance(model.input_size, tuple) or isinstance(model.output_size, tuple):
        raise InputError(
            "This network has several inputs or outputs, and a file has one of each. Call it from "
            "Python, or join them with concat."
        )
    if not (request.output and is_audio(request.output)):
        return _lines(model, request)
    if request.json or request.output.suffix.lower() != ".wav":
        raise InputError("Sound is written as .wav, and without --json. Choose such a name.")
    if model.output_size > MOST_CHANNELS or model.is_pooled:
        raise InputError("This network's outputs are not sound. Write them to a .csv file.")
    write_sound(model, request.source, request.output, model.sample_rate)
    return None


def write_sound(model: Network, path: Path, output: Path, rate: int | None) -> None:
    """If the network was made for a `rate`, any other is refused, since it would shift the tone."""
    from greycells.readers.audio import sound_blocks, write_wav

    with sound_blocks(path, rate) as (found, blocks):
        write_wav(output, as_sound(model, blocks, path), found)


def as_sound(model: Network, blocks: Iterator[Array], path: Path) -> Iterator[Array]:
    """From a recording's (time, channels) blocks to those of the network's output."""
    from greycells.tasks.finite import first_not_finite, not_finite

    done = 0
    for outputs in _outputs(model, (by_channel(model, block, path) for block in blocks)):
        if (row := first_not_finite(outputs)) is not None:
            raise not_finite(f"at step {done + row + 1:,} of {path}")
        done += len(outputs)
        yield outputs


def _sequences(model: Network, request: PredictRequest) -> Iterator[Iterator[Array]]:
    """Each as (batch, time, features) blocks."""
    from greycells.readers.audio import is_audio, sound_blocks

    path = request.source
    if is_audio(path):
        with sound_blocks(path, model.sample_rate) as (_, blocks):
            yield (by_channel(model, block, path) for block in blocks)
        return

    from greycells.readers.json_lines import is_json_lines
    from greycells.readers.line_stream import LineStream
    from greycells.readers.table_stream import delimited_pieces
    from greycells.readers.tables import Table, is_binary_table, read_table
    from greycells.readers.ts_files import is_ts, ts_cases

    if is_binary_table(path, request.sheet):
        yield iter([_steps(model, read_table(path, sheet=request.sheet))])
        return
    lines = LineStream.read(path, request.encoding)
    opening = "\n".join(lines.opening)
    if is_ts(opening):
        yield from (iter([_case(model, case, path)]) for case in ts_cases(lines.name, lines))
    elif is_json_lines(opening):
        yield iter([_steps(model, Table.from_json_lines(lines.name, "\n".join(lines)))])
    else:
        yield (_steps(model, table) for table in delimited_pieces(lines))


def _lines(model: Network, request: PredictRequest) -> Iterator[str]:
    """Each step gives a line. A file is one sequence, unless it is a .ts file of many."""
    for blocks in _sequences(model, request):
        for row in chain.from_iterable(_outputs(model, blocks)):
            line = as_json({"value": row.tolist()}) if request.json else ",".join(map(str, row))
            yield line + "\n"


def _outputs(model: Network, inputs: Iterator[Array]) -> Iterator[Array]:
    """From (batch, time, features) blocks to (time, batch * outputs) ones."""
    import numpy as np

    first, stream = next(inputs), None
    axes = {model.graph.types[value].axis for value in (*model.graph.inputs, *model.graph.outputs)}
    if len(axes) == 1:  # behind a stride or a pool, a stream repeats its outputs
        with suppress(InputError):  # if it reads from the end too, it needs the whole
            stream = model.stream(batch=len(first))
    inputs = chain([first], inputs)
    for block in map(stream.process, inputs) if stream else [model(np.hstack(list(inputs)))[0]]:
        steps = block.reshape(len(first), -1, model.output_size).swapaxes(0, 1)
        yield steps.reshape(len(steps), -1)


def by_channel(model: Network, samples: Array, path: Path) -> Array:
    """(batch, time, features). A network of one input takes each channel by itself."""
    if model.tokens or model.input_size not in (1, samples.shape[1]):
        reads = "tokens" if model.tokens else f"{model.input_size} features"
        raise InputError(
            f"{path} has {samples.shape[1]} channel(s), but this network reads {reads}. "
            "Give a file with a channel or a column for each."
        )
    return samples.T[..., None] if model.input_size == 1 else samples[None]


def _case(model: Network, case: Case, path: Path) -> Array:
    import numpy as np

    if np.isnan(case.sequence).any():
        raise InputError(f"{path}, line {case.line}: a value is missing. Fill it in.")
    return by_channel(model, case.sequence.astype(np.float32), path)


def _steps(model: Network, table: Table) -> Array:
    """A table as a batch of one."""
    import numpy as np

    tokens = model.tokens
    if len(table.columns) != (wanted := 1 if tokens else model.input_size):
        raise InputError(
            f"{table.name} has {len(table.columns)} column(s), but this network reads {wanted} "
            "number(s) at each step. Give a row for each step, and no other column."
        )
    values = np.column_stack([table.numbers(column) for column in table.columns])
    fine = np.abs(values) <= np.finfo(np.float32).max
    if tokens:
        fine &= (values % 1 == 0) & (values >= 0) & (values < tokens)
    if not fine.all():
        row, column = np.argwhere(~fine)[0]
        what = f"a token id below {tokens}" if tokens else "a number that float32 can hold"
        fix = " Fill it in, or remove the row." if np.isnan(values[row, column]) else ""
        raise InputError(f"{table.place(row, table.columns[column])}: expected {what}.{fix}")
    return values.T.astype(np.int64) if tokens else values[None].astype(np.float32)


def read_numbers(
    model: Task | Network, path: Path, encoding: str | None, sheet: str | None = None
) -> Any:
    """To inspect: a recording, a .ts file, a table, a NumPy array, or a step on each line."""
    import numpy as np

    from greycells.models.network import Network
    from greycells.readers.audio import is_audio, sound_blocks
    from greycells.readers.line_stream import LineStream
    from greycells.readers.tables import read_table
    from greycells.readers.ts_files import is_ts, ts_cases

    suffix = path.suffix.lower()
    if is_audio(path):
        network = model if isinstance(model, Network) else model.network_
        with sound_blocks(path, getattr(model, "sample_rate_", None)) as (_, blocks):
            return by_channel(network, next(blocks), path)  # one block is more than a page shows
    if suffix in _TABLES or sheet:
        table = read_table(path, encoding=encoding, sheet=sheet)
        table = table.with_decimal(dict.fromkeys(table.columns, "plain"))
        return [np.column_stack([table.numbers(column) for column in table.columns])]
    if suffix != ".npy":
        lines = LineStream.read(path, encoding)
        if is_ts("\n".join(lines.opening)):
            return (case.sequence for case in ts_cases(lines.name, lines))
        return "\n".join(lines)
    try:
        return np.load(path, allow_pickle=False)
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"Cannot read {path} as an array of numbers: {error}") from None
