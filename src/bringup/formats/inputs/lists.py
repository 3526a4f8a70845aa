"""Input lists, as SNPE's and QNN's tools take them: a line of paths, or of `name:=path`, for each sample."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from bringup.core.errors import InputError
from bringup.formats.text import read_text

MAX_LIST_BYTES = 64 << 20
MAX_LINE = 65_536

_QUOTES = "\"'\u201c\u201d\u2018\u2019"
_NAME = re.compile(r"""(?:^|(?<=[\s,;]))["']?([^\s,;"']+?)\s*:=\s*""")
_WORD = re.compile(r""""[^"]*"|'[^']*'|[^\s,;]+""")
_SUFFIX = re.compile(r"\.[A-Za-z]\w{1,3}\b")
_HEADINGS = 3  # lines at the top that may name no file
_MOST_WORDS = 3  # in a line that is taken for a mistyped path, and not for a sentence
_PATHS = "paths are relative to the list's folder or the current one; quote one that holds spaces"
_TEXT = "if the lines are text for the model, add --tokenizer tokenizer.json"


def read_list(path: Path, is_input: Callable[[str], object]) -> Iterator[tuple[int, list[tuple[str | None, Path]]]]:
    """Each line's number and its files, with the name of the input where the line or a header gives one."""
    found, headings = False, 0
    header: list[str] = []
    for number, line in _lines(path):
        files, missing = _files(line, path.parent, header)
        if missing is None:
            found = True
            yield number, files
        elif not found and headings < _HEADINGS and not _looks_like_path(line):
            headings += 1
            words = [_bare(word) for word in _WORD.findall(line)]
            header = words if any(map(is_input, words)) else header
        else:
            is_prose = not found and (headings > 0 or len(line.split()) > _MOST_WORDS)
            remedy = f"{_PATHS}; {_TEXT}" if is_prose else _PATHS
            raise InputError(f"line {number} names {missing[:200]!r}, which is not a file", subject=path, remedy=remedy)
    if not found:
        raise InputError("lists no files", subject=path, remedy=f"write one path on each line; {_TEXT}")


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    """Numbered, without the blank ones and the comments."""
    for number, line in enumerate(read_text(path, limit=MAX_LIST_BYTES).split("\n"), 1):
        line = _bare(line.replace("\ufeff", "").replace("\u200b", ""), quotes="")
        if not _bare(line) or line.lstrip(_QUOTES).startswith(("#", "%")) or line.lower().startswith("sep="):
            continue  # "#" and "%" also start the line that names the outputs
        if len(line) > MAX_LINE:
            raise InputError(f"line {number} is over {MAX_LINE:,} characters", subject=path, remedy="check the path")
        yield number, line


def _files(line: str, folder: Path, header: list[str]) -> tuple[list[tuple[str | None, Path]], str | None]:
    """The files on a line, up to the first entry that is not a file, and that entry."""
    entries = _entries(line, folder)
    columns = header if len(header) == len(entries) else [None] * len(entries)
    files: list[tuple[str | None, Path]] = []
    for (name, text), column in zip(entries, columns, strict=True):
        if (file := _located(text, folder)) is None:
            return files, text
        files.append((name or column, file))
    return files, None


def _looks_like_path(line: str) -> bool:
    return "/" in line or bool(_SUFFIX.search(line))


def _entries(line: str, folder: Path) -> list[tuple[str | None, str]]:
    if ":=" in line:
        _, *parts = _NAME.split(line)
        if parts:
            return [(name, _bare(text)) for name, text in zip(parts[::2], parts[1::2], strict=True)]
    if _located(_bare(line), folder):
        return [(None, _bare(line))]
    unlabelled = _bare(re.sub(r"[\s,;]\d+$", "", line))  # ImageNet's lists put the class after the path
    if _located(unlabelled, folder):
        return [(None, unlabelled)]
    words = [word for word in map(_bare, _WORD.findall(line)) if word]
    return [(None, word) for word in (words if words and _located(words[0], folder) else [_bare(line)])]


def _bare(text: str, quotes: str = _QUOTES) -> str:
    return text.strip(f" \t\u00a0,;{quotes}")


def _located(text: str, folder: Path) -> Path | None:
    """SNPE's paths start from the model's folder, which is the list's own or the one above it."""
    for spelling in (text, text.replace("\\", "/")):
        for start in (folder, Path(), folder / ".."):
            if os.path.isfile(file := start / os.path.expanduser(spelling)):
                return file
    return None
