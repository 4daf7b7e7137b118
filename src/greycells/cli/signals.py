"""`greycells predict` for a bare network: sound, a table or a .ts file."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from greycells.errors import InputError
from greycells.terminal.output import as_json
from greycells.terminal.requests import PredictRequest

if TYPE_CHECKING:
    from greycells.models.network import Network

MOST_CHANNELS = 64


def predict(model: Network, request: PredictRequest) -> Iterator[str] | None:
    from greycells.readers.audio import is_audio

    if isinstance(model.input_size, tuple) or isinstance(model.output_size, tuple):
        raise InputError(
            "This network has several inputs or outputs, and a file has one of each. Call it from "
            "Python, or join them with concat."
        )
    if not (request.output and is_audio(request.output)):
        return numbers(model, request)
    sound(model, request)
    return None


def sound(model: Network, request: PredictRequest) -> None:
    """Write the outputs as sound, at the input's rate."""
    from greycells.readers.audio import sound_blocks, write_wav

    if request.json or not request.output or request.output.suffix.lower() != ".wav":
        raise InputError("Sound is written as .wav, and without --json. Choose such a name.")
    if model.output_size > MOST_CHANNELS or model.is_pooled:
        raise InputError("This network's outputs are not sound. Write them to a .csv file.")
    with sound_blocks(request.source) as (rate, blocks):
        if model.sample_rate not in (None, rate):
            logging.getLogger("greycells").warning(
                "The model was made for %d Hz and the sound has %d Hz, which shifts its tone.",
                *(model.sample_rate, rate),
            )
        inputs = (_by_channel(model, block, request.source) for block in blocks)
        write_wav(request.output, _outputs(model, inputs), rate)


def numbers(model: Network, request: PredictRequest) -> Iterator[str]:
    """Each step gives a line. A file is one sequence, unless it is a .ts file of many."""
    for blocks in _sequences(model, request):
        yield from _lines(model, blocks, request.json)


def _sequences(model: Network, request: PredictRequest) -> Iterator[Iterator[Any]]:
    """Each as (batch, time, features) blocks."""
    from greycells.readers.audio import is_audio, sound_blocks

    path = request.source
    if is_audio(path):
        with sound_blocks(path) as (_, blocks):
            yield (_by_channel(model, block, path) for block in blocks)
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


def _lines(model: Network, inputs: Iterator[Any], json: bool) -> Iterator[str]:
    for row in chain.from_iterable(_outputs(model, inputs)):
        plain = ",".join(map(str, row))
        yield (as_json({"value": row.tolist()}) if json else plain) + "\n"


def _outputs(model: Network, inputs: Iterator[Any]) -> Iterator[Any]:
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


def _by_channel(model: Network, samples: Any, path: Path) -> Any:
    """(batch, time, features). A network of one input takes each channel by itself."""
    if model.tokens or model.input_size not in (1, samples.shape[1]):
        reads = "tokens" if model.tokens else f"{model.input_size} features"
        raise InputError(
            f"{path} has {samples.shape[1]} channel(s), but this network reads {reads}. "
            "Give a file with a channel or a column for each."
        )
    return samples.T[..., None] if model.input_size == 1 else samples[None]


def _case(model: Network, case: Any, path: Path) -> Any:
    import numpy as np

    if np.isnan(case.sequence).any():
        raise InputError(f"{path}, line {case.line}: a value is missing. Fill it in.")
    return _by_channel(model, case.sequence.astype(np.float32), path)


def _steps(model: Network, table: Any) -> Any:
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
