"""Rename a file's tensors, along with their copies and statistics in a checkpoint."""

from collections.abc import Mapping, Sequence

from greycells.storage.model_file import ModelFile


def rename_tensors(file: ModelFile, prefixes: Mapping[str, str]) -> None:
    """A weight whose name begins with a key gets that key's value instead. The first key counts."""
    tensors = dict(file.tensors)
    file.tensors.clear()
    for key, tensor in tensors.items():
        group, slash, name = key.rpartition("/")
        old = next((old for old in prefixes if name.startswith(old)), None)
        if old is not None and group != "carried":
            name = prefixes[old] + name.removeprefix(old)
        file.tensors[group + slash + name] = tensor


def split_vector(file: ModelFile, old: str, names: Sequence[str]) -> None:
    """Make a vector of each of its first numbers, and drop the rest."""
    for key in [key for key in file.tensors if key.rpartition("/")[2] == old]:
        vector = file.tensors.pop(key)
        for place, name in enumerate(names):
            file.tensors[key.removesuffix(old) + name] = vector[place : place + 1]
