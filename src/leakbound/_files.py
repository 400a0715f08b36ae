"""Read text as people save it, and write it without ever leaving half a file."""

import codecs
import os
from pathlib import Path

from leakbound._errors import BadArgument

FilePath = str | os.PathLike[str]

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)


def as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise BadArgument(f"path must be the name of a file, got {type(path).__name__}")
    return Path(path)


def read_text(path: Path, *, most_bytes: int) -> str:
    """The file's text with plain line ends, from UTF-8, UTF-16 or Windows-1252."""
    try:
        with path.open("rb") as file:
            raw = file.read(most_bytes + 1)
    except OSError as error:
        raise BadArgument(f"{path}: cannot be read: {error.strerror}") from None
    if len(raw) > most_bytes:
        raise BadArgument(f"{path}: is larger than the limit of {most_bytes // 10**6} MB")
    for encoding in _likely_encodings(raw):
        try:
            return raw.decode(encoding).replace("\r\n", "\n").replace("\r", "\n")
        except UnicodeDecodeError:
            continue
    raise BadArgument(f"{path}: is not text; save it as UTF-8")


def _likely_encodings(raw: bytes) -> list[str]:
    for mark, encoding in _MARKS:
        if raw.startswith(mark):
            return [encoding]
    if b"\0" in raw[:2]:
        return ["utf-16-be" if raw[0] == 0 else "utf-16-le"]
    return ["utf-8", "cp1252"]


def write_text(path: Path, text: str) -> None:
    draft = path.parent / f".{path.name}.{os.getpid()}.tmp"
    try:
        try:
            draft.write_text(text, encoding="utf-8", errors="backslashreplace")
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise BadArgument(f"{path}: cannot be written: {error.strerror}") from None
