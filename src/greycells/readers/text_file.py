"""One file, gzip archive or pipe, read as text as often as needed."""

import codecs
import gzip
import io
import re
import shutil
import sys
import tempfile
import weakref
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, Any

from greycells.errors import InputError
from greycells.forking import cached_property
from greycells.readers.scratch import scratch_folder

STANDARD_INPUT = Path("-")

MAX_EXPANSION, ALWAYS_UNPACKED = 200, 128 << 20  # times an archive's size; and bytes

_BLOCK_BYTES = 1 << 16
_DETECTION_BYTES = 16 << 20
_PIPE_DETECTION_BYTES = 1 << 18  # no answer can come before these have
_GZIP_MAGIC = b"\x1f\x8b"
_TERMINAL_CODE = re.compile(rb"\x1b(?:\(B\x1b)?\[[0-9;:?]*[A-Za-z]")


class TextFile:
    """The text at `path`, in the given encoding or else in the one that its bytes suggest.

    If it is to be read only `once`, a pipe is read as it comes.
    """

    def __init__(self, path: Path, encoding: str | None = None, *, once: bool = False) -> None:
        self.path = path
        self.name = "standard input" if path == STANDARD_INPUT else str(path)
        self._given_encoding = _codec_name(encoding) if encoding else None
        self._stored_at = path
        self._pipe: io.BufferedIOBase | None = None
        with self._explaining_failure():
            if path != STANDARD_INPUT and path.is_file():
                return
            if path == STANDARD_INPUT:
                stdin: Any = sys.stdin.buffer
                pipe: Any = io.BufferedReader(stdin)
                weakref.finalize(self, pipe.detach)
            else:
                pipe = path.open("rb")
                weakref.finalize(self, pipe.close)
            if once:
                self._pipe = self._unpacked(pipe)
                self._opening = self._pipe.read(_PIPE_DETECTION_BYTES)
            else:
                self._spool(pipe)

    @cached_property
    def detected_encoding(self) -> str | None:
        """The codec that the bytes suggest, or None if they do not look like text."""
        import chardet

        opening = self._first_bytes(_DETECTION_BYTES)
        guess = chardet.detect(
            _TERMINAL_CODE.sub(b" ", opening),  # a coloured log would pass for binary
            max_bytes=_DETECTION_BYTES,
            compat_names=False,
            # Short plain ASCII can pass for EBCDIC, HZ or UTF-7.
            encoding_era=chardet.EncodingEra.ALL & ~chardet.EncodingEra.MAINFRAME,
            exclude_encodings=["hz", "utf-7"],
        )
        if guess["encoding"] is None:
            return None
        encoding = _codec_name(guess["encoding"])
        return "utf-8" if encoding == "utf-8" or _is_damaged_utf8(opening) else encoding

    @property
    def encoding(self) -> str:
        """The codec that the file is read with."""
        encoding = self._given_encoding or self.detected_encoding
        if encoding is None:
            raise InputError(
                f"{self.name} looks like a binary file. Give plain text, or if it is, "
                "name its encoding with --encoding."
            )
        return encoding

    def blocks(self) -> Iterator[str]:
        """The text in blocks, none empty, without a byte order mark and with "\\n" ending lines.

        A carriage return ends a line only where most lines end so. Elsewhere it is a space.
        """
        opening = self._first_bytes(_PIPE_DETECTION_BYTES).decode(self.encoding, "ignore")
        returns = opening.count("\r") - opening.count("\r\n")
        lone_return = "\n" if returns > opening.count("\n") else " "
        decoder = codecs.getincrementaldecoder(self.encoding)()
        translator = io.IncrementalNewlineDecoder(decoder, translate=False)  # keeps \r\n whole
        line, at_start = 1, True
        with self._explaining_failure():
            for data in chain(self._bytes(), [b""]):
                try:
                    block = translator.decode(data, final=not data)
                except UnicodeError as error:
                    raise self._undecodable(error, line) from None
                if "\r" in block:
                    block = block.replace("\r\n", "\n").replace("\r", lone_return)
                if at_start:
                    block, at_start = block.removeprefix("\ufeff"), False
                if block:
                    line += block.count("\n")
                    yield block

    def _first_bytes(self, size: int) -> bytes:
        if self._pipe:
            return self._opening
        with self._explaining_failure(), self._stored_at.open("rb") as stored:
            return self._unpacked(stored).read(size)

    def _bytes(self) -> Iterator[bytes]:
        if self._pipe:
            yield from filter(None, [self._opening])
            yield from iter(partial(self._pipe.read1, _BLOCK_BYTES), b"")
            return
        with self._stored_at.open("rb") as stored, self._unpacked(stored) as file:
            while data := file.read(_BLOCK_BYTES):
                check_unpacked(self.name, file.tell(), stored.tell())
                yield data

    def _unpacked(self, file: io.BufferedReader) -> io.BufferedIOBase:
        is_packed = file.peek(2).startswith(_GZIP_MAGIC) or self.path.suffix == ".gz"
        return gzip.open(file) if is_packed else file

    def _spool(self, pipe: IO[bytes]) -> None:
        """Copy what can be read only once to a file that lasts as long as this object."""
        with tempfile.NamedTemporaryFile(dir=scratch_folder(), delete=False) as copy:
            self._stored_at = Path(copy.name)
            weakref.finalize(self, self._stored_at.unlink, missing_ok=True)
            shutil.copyfileobj(pipe, copy)

    @contextmanager
    def _explaining_failure(self) -> Iterator[None]:
        try:
            yield
        except (gzip.BadGzipFile, EOFError, zlib.error):
            raise InputError(f"{self.name} is a damaged gzip file. Copy it again.") from None
        except OSError as error:
            raise unreadable(self.name, error) from None

    def _undecodable(self, error: UnicodeError, line: int) -> InputError:
        if isinstance(error, UnicodeDecodeError):
            line += error.object[: error.start].decode(self.encoding, "ignore").count("\n")
        return InputError(
            f"{self.name}, line {line}, is not valid {self.encoding}. "
            "Name the file's encoding with --encoding, or mend that line."
        )


def unreadable(name: object, error: OSError) -> InputError:
    return InputError(f"Cannot read {name}: {error.strerror}. Check the path.")


def check_unpacked(name: str, unpacked: int, packed: int) -> None:
    """Refuse an archive that grows as no real data does, before it fills the memory or the disk."""
    if unpacked > max(ALWAYS_UNPACKED, MAX_EXPANSION * packed):
        raise InputError(
            f"{name} unpacks to more than {MAX_EXPANSION} times its size, which is the limit. "
            "If it really holds that much, give it as plain text or CSV."
        )


def _is_damaged_utf8(data: bytes) -> bool:
    """Other encodings seldom form UTF-8's multibyte characters, so as many as bad bytes tell."""
    text = data.decode("utf-8", "replace")
    bad = text.count("\ufffd")
    return 0 < bad <= len(text) - len(text.encode("ascii", "ignore")) - bad


def _codec_name(encoding: str) -> str:
    """Python's name for an encoding, with UTF-8 standing for its subset and its marked form."""
    try:
        "".encode(encoding)  # unlike a look-up, this refuses codecs such as base64
    except (LookupError, UnicodeError):
        raise InputError(
            f"There is no encoding called {encoding!r}. Try utf-8, utf-16, cp1252 or the like."
        ) from None
    name = codecs.lookup(encoding).name
    return "utf-8" if name in ("ascii", "utf-8-sig") else name
