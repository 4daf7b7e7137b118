"""The three ways to get a tokeniser: learn it, fetch it, or read it from a model file."""

from pathlib import Path

from greycells.data.tokenizers.base import Tokenizer
from greycells.data.tokenizers.byte import ByteTokenizer
from greycells.data.tokenizers.char import CharTokenizer
from greycells.data.tokenizers.published import PublishedTokenizer
from greycells.data.tokenizers.subword import SubwordTokenizer
from greycells.data.tokenizers.word import WordTokenizer
from greycells.errors import InputError
from greycells.readers.corpus import Corpus

_KINDS: dict[str, type[Tokenizer]] = {
    CharTokenizer.kind: CharTokenizer,
    ByteTokenizer.kind: ByteTokenizer,
    WordTokenizer.kind: WordTokenizer,
    SubwordTokenizer.kind: SubwordTokenizer,
    PublishedTokenizer.kind: PublishedTokenizer,
}


def learn_tokenizer(
    kind: str, corpus: Corpus, *, vocabulary_size: int | None = None, lines: bool = False
) -> Tokenizer:
    """Learn a vocabulary from a corpus. With `lines`, it is sure to have the line end."""
    match kind:
        case "char" | "byte" if vocabulary_size is not None:
            raise InputError(
                f"The size of a {kind} vocabulary cannot be chosen. "
                "Leave out --vocabulary-size, or use word or subword tokens."
            )
        case "char":
            return CharTokenizer.learn(corpus, lines=lines)
        case "byte":
            return ByteTokenizer()
        case "word":
            return WordTokenizer.learn(corpus, vocabulary_size)
        case "subword":
            return SubwordTokenizer.learn(corpus, vocabulary_size)
    raise InputError(f"There are no {kind!r} tokens. Choose char, byte, word or subword.")


def published_tokenizer(name_or_path: str | Path) -> Tokenizer:
    """A tokenizer.json, a SentencePiece .model file, or a name on the Hugging Face Hub."""
    path = Path(name_or_path)
    try:
        if path.is_dir():
            path /= "tokenizer.json"
        if path.suffix == ".model":
            return SubwordTokenizer(path.read_bytes())
        if path.suffix == ".json" or path.exists():
            return PublishedTokenizer(path.read_text(encoding="utf-8-sig"))
        return PublishedTokenizer(_download(str(name_or_path)))
    except (OSError, KeyError, TypeError, ValueError) as error:
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise InputError(
            f"Cannot load the tokeniser {name_or_path}: {reason}. Give a tokenizer.json, "
            "a SentencePiece .model file, or a Hugging Face name such as openai-community/gpt2."
        ) from None


def tokenizer_from_json(data: object) -> Tokenizer:
    """Rebuild a tokeniser from what `to_json` gave, trusting none of it."""
    try:
        if not isinstance(data, dict):
            raise TypeError("it is not a JSON object")
        return _KINDS[data["kind"]].from_json(data)
    except (KeyError, TypeError, ValueError) as error:
        reason = f"{error} is missing or unknown" if isinstance(error, KeyError) else error
        raise InputError(
            f"The model's tokeniser is invalid: {reason}. Restore the model from a copy."
        ) from None


def _download(name: str) -> str:
    import tokenizers

    try:
        return tokenizers.Tokenizer.from_pretrained(name).to_str()
    except Exception as error:  # the Hub's client and its HTTP library share no narrower base
        raise OSError(f"it is no file, and the download failed ({type(error).__name__})") from error
