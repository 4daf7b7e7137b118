"""Tables of pretrained vectors: a text file of words, or the input table of a published model."""

import json
import logging
import re
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from greycells.errors import InputError, spelled
from greycells.readers.line_stream import LineStream

MOST_WORDS = 100_000  # from the top of a file, where the commonest are

_HEADER = re.compile(r"\d{1,18} \d{1,18}")  # of a .vec file: its words and its width
_HUB_NAME = re.compile(r"(?:\w[\w.-]*/)?\w[\w.-]*(?<!\.vec)(?<!\.txt)(?<!\.gz)", re.ASCII)
_INPUT_TABLE = re.compile(
    r"(?:^|\.)(?:word_embeddings|wte|embed_tokens|embed_in|tok_embeddings|shared)\.weight$"
    r"|^embeddings?(?:\.weight)?$"
)
_CHOICES = "a .vec or GloVe file, a model's folder, or a name on Hugging Face"

logger = logging.getLogger("greycells")


def read_word_vectors(path: Path) -> tuple[list[str], NDArray[np.float32]]:
    """Lines of a word and its numbers, as GloVe has them; fastText and word2vec add a header."""
    lines = ((n, line.strip(" \t")) for n, line in enumerate(LineStream.read(path), 1))
    filled = ((number, line.replace("\t", " ")) for number, line in lines if line)
    first = next(filled)
    if _HEADER.fullmatch(first[1]):
        width = int(first[1].split()[1])
    else:
        width, filled = first[1].count(" "), (each for each in chain([first], filled))
    vectors: dict[str, NDArray[np.float32]] = {}
    for number, line in islice(filled, MOST_WORDS):
        word, *numbers = line.rsplit(" ", min(width, len(line)))
        if (vector := _vector(numbers, width)) is None:
            raise InputError(
                f"{path}, line {number}, is not a word and {width or 'its'} finite numbers, but "
                f"{line!r:.40}. Give {spelled('embeddings')} {_CHOICES}."
            )
        vectors.setdefault(word, vector)
    if len(vectors) < 2:
        raise InputError(f"{path} has {len(vectors)} word vector(s). Give a file with more.")
    if next(filled, None):
        logger.info("Using the first %s words of %s.", f"{MOST_WORDS:,}", path)
    return list(vectors), np.stack(list(vectors.values()))


def _vector(numbers: list[str], width: int) -> NDArray[np.float32] | None:
    with suppress(ValueError), np.errstate(over="ignore"):
        vector = np.array(numbers, np.float32)
        if len(vector) == width > 0 and np.isfinite(vector).all():
            return vector
    return None


def model_folder(name_or_path: str) -> Path:
    """A folder is itself. Of a name, only the tokeniser and the table's file are downloaded."""
    if Path(name_or_path).is_dir():
        return Path(name_or_path)
    if not _HUB_NAME.fullmatch(name_or_path):
        raise InputError(f"There is no {name_or_path}. Give {spelled('embeddings')} {_CHOICES}.")
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    try:
        folder = Path(hf_hub_download(name_or_path, "tokenizer.json")).parent
        try:
            hf_hub_download(name_or_path, "model.safetensors")
        except EntryNotFoundError:
            index = Path(hf_hub_download(name_or_path, "model.safetensors.index.json"))
            files = json.loads(index.read_bytes())["weight_map"]
            hf_hub_download(name_or_path, files[next(filter(_INPUT_TABLE.search, files))])
    except Exception as error:  # the Hub's client and its HTTP library share no narrower base
        raise InputError(
            f"{name_or_path} is no file, and downloading its tokenizer.json and model.safetensors "
            f"failed ({type(error).__name__}). Give {spelled('embeddings')} {_CHOICES}."
        ) from None
    return folder


def read_input_table(folder: Path) -> NDArray[np.float32]:
    """The (tokens, width) embedding that a model reads its tokens by. No other weight is read."""
    for path in sorted(folder.glob("*.safetensors")):
        try:
            with safe_open(path, framework="numpy") as file:
                if (name := next(filter(_INPUT_TABLE.search, file.keys()), None)) is None:
                    continue
                is_bfloat16 = file.get_slice(name).get_dtype() == "BF16"
                table = _bfloat16(path, name) if is_bfloat16 else file.get_tensor(name)
        except (SafetensorError, OSError, TypeError) as error:
            raise InputError(f"Cannot read {path} ({error}). Download it again.") from None
        if table.ndim != 2 or not table.size or not np.isfinite(table).all():
            raise InputError(f"{name} of {path} is no table of finite numbers. Use another model.")
        return table.astype(np.float32)
    raise InputError(
        f"{folder} has no .safetensors file with a table of token embeddings. "
        f"Give {spelled('embeddings')} {_CHOICES}."
    )


def _bfloat16(path: Path, name: str) -> NDArray[np.float32]:
    """The upper halves of float32s, for which NumPy has no type. safetensors has checked them."""
    with path.open("rb") as file:
        entry = json.loads(file.read(int.from_bytes(file.read(8), "little")))[name]
        start, stop = entry["data_offsets"]
        halves = np.fromfile(file, "<u2", (stop - start) // 2, offset=start)
    return (halves.astype(np.uint32) << 16).view(np.float32).reshape(entry["shape"])
