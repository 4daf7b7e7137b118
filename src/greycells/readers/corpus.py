"""A body of text that can be read many times, and need not fit in memory."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Self

from greycells.errors import InputError
from greycells.readers.text_file import STANDARD_INPUT, TextFile, unreadable

# A chunk and its arrays stay in cache: encoding ran 1.5 times as fast as with a million.
CHUNK_CHARACTERS = 1 << 16
MAX_LINE = 1 << 26  # characters, where text is read by lines

logger = logging.getLogger("greycells")


class Corpus:
    """Text from a string, a list of examples, or files.

    `name` is for messages. `paths` lists the files read, with folders expanded.
    """

    def __init__(
        self, name: str, blocks: Callable[[], Iterable[str]], paths: Sequence[Path] = ()
    ) -> None:
        self.name = name
        self.paths = paths
        self._blocks = blocks
        refuse_empty(name, blocks())

    @classmethod
    def from_text(cls, text: str) -> Self:
        """A string, exactly as it is."""
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise InputError(
                f"Character {error.start} of the text, {text[error.start]!r}, is a lone surrogate. "
                "Decode the text's source with the right encoding."
            ) from None
        starts = range(0, len(text), CHUNK_CHARACTERS)
        return cls("the text", lambda: (text[i : i + CHUNK_CHARACTERS] for i in starts))

    @classmethod
    def from_lines(cls, examples: Iterable[str]) -> Self:
        """One example a line. Each may bring its own line end, as a file's lines do."""
        return cls.from_text("".join(_as_line(example, i) for i, example in enumerate(examples)))

    @classmethod
    def from_paths(cls, paths: Sequence[str | Path], encoding: str | None = None) -> Self:
        """Files, folders, gzip archives and "-" for standard input, one after another."""
        if not paths:
            raise InputError("There is nothing to read. Give at least one file or folder.")
        files = [file for path in paths for file in _text_files(Path(path), encoding)]
        state_encodings(files)
        name = files[0].name if len(files) == 1 else ", ".join(map(str, paths))
        return cls(name, lambda: _joined(files), [file.path for file in files])

    def chunks(self) -> Iterator[str]:
        """The text in chunks of bounded size, cut at line ends where it has them."""
        rest = ""
        for block in self._blocks():
            if len(rest) >= CHUNK_CHARACTERS:
                cut = _best_cut(rest)
                yield rest[:cut]
                rest = rest[cut:]
            rest += block
        yield rest

    def lines(self) -> Iterator[str]:
        """Every line, blank ones included, without its line end."""
        return split_lines(self.name, self._blocks())


def documents(folder: Path, encoding: str | None) -> Iterator[tuple[Path, str]]:
    """Each text file below a folder, in order, with its text."""
    state_encodings(files := _text_files(folder, encoding))
    return ((file.path, "".join(file.blocks()).strip()) for file in files)


def split_lines(name: str, blocks: Iterable[str]) -> Iterator[str]:
    unfinished: list[str] = []
    done = length = 0
    for block in blocks:
        *lines, rest = block.split("\n")
        if lines:
            lines[0] = "".join([*unfinished, lines[0]])
            unfinished, done, length = [], done + len(lines), 0
            yield from lines
        unfinished.append(rest)
        if (length := length + len(rest)) > MAX_LINE:
            raise InputError(
                f"{name}, line {done + 1}, has more than {MAX_LINE:,} characters, which is the "
                "limit. Put each example on a line of its own."
            )
    if length:
        yield "".join(unfinished)


def _best_cut(text: str) -> int:
    """After the last line end, or else before the last space, provided it leaves little over."""
    earliest = len(text) // 2
    after_line = text.rfind("\n", earliest) + 1
    before_space = max(text.rfind(" ", earliest), 0)
    return after_line or before_space or len(text)


def _as_line(example: object, index: int) -> str:
    if not isinstance(example, str):
        raise InputError(
            f"Example {index} is of type {type(example).__name__}, not a string. "
            "Remove it or convert it."
        )
    line = example.removesuffix("\n").removesuffix("\r")
    if "\n" in line or "\r" in line:
        raise InputError(
            f"Example {index} has a line break inside it. "
            "Give one line for each example, or the whole text as one string."
        )
    return line + "\n"


def refuse_empty(name: str, blocks: Iterable[str]) -> None:
    if all(block.isspace() for block in blocks):
        raise InputError(f"There is nothing to read: {name} is empty or blank. Give some text.")


def _text_files(path: Path, encoding: str | None) -> list[TextFile]:
    try:
        if path != STANDARD_INPUT and path.is_dir():
            return _files_in_folder(path, encoding)
    except OSError as error:
        raise unreadable(error.filename, error) from None
    file = TextFile(path, encoding)
    refuse_empty(file.name, file.blocks())
    return [file]


def _files_in_folder(folder: Path, encoding: str | None) -> list[TextFile]:
    files = [TextFile(path, encoding) for path in files_below(folder)]
    text = [file for file in files if file.detected_encoding]
    if not text:
        raise InputError(f"The folder {folder} holds no text files. Check the path.")
    if binary := [file for file in files if not file.detected_encoding]:
        logger.warning("Skipping what is not text: %s.", _first_names(binary))
    return text


def files_below(folder: Path) -> list[Path]:
    """In order, without hidden ones. Links to folders, which may loop, are not followed."""
    files = []
    try:
        for path in sorted(p for p in folder.iterdir() if not p.name.startswith(".")):
            if path.is_file():
                files.append(path.absolute() if path == STANDARD_INPUT else path)
            elif path.is_dir() and not path.is_symlink():
                files += files_below(path)
    except OSError as error:
        raise unreadable(error.filename, error) from None
    return files


def state_encodings(files: Sequence[TextFile]) -> None:
    for encoding in sorted({file.encoding for file in files} - {"utf-8"}):
        names = _first_names([file for file in files if file.encoding == encoding])
        logger.warning("Reading %s as %s. If that is wrong, pass --encoding.", names, encoding)


def _first_names(files: Sequence[TextFile], limit: int = 3) -> str:
    names = ", ".join(file.name for file in files[:limit])
    return names if len(files) <= limit else f"{names} and {len(files) - limit} more"


def _joined(files: Sequence[TextFile]) -> Iterator[str]:
    """The files' blocks, with a line end between two files where the first has none."""
    block = "\n"
    for file in files:
        if not block.endswith("\n"):
            block = "\n"
            yield block
        for block in file.blocks():
            yield block
