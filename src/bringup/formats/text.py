"""Text files as people save them: any common encoding, any line ending, a spreadsheet's delimiter."""

from __future__ import annotations

import csv
import io
import math
import re
from pathlib import Path
from typing import Any

from bringup.core.errors import InputError, unreadable

MAX_TEXT_BYTES = 256 << 20
MAX_JSON_DEPTH = 500

_UNICODE = ["utf_8", "utf_16", "utf_32"]  # the last two with their byte order mark
_UNMARKED_UTF16 = ["utf_16_le", "utf_16_be"]  # almost any bytes decode as these, but real text in them holds NULs
# What Windows saves in Western, Chinese and Japanese. A few short names cannot tell more code pages apart.
_CODE_PAGES = ["cp1252", "gb18030", "cp932"]
_DELIMITERS = ",;\t"
_MARKS_AND_SPACE = b"\xef\xbb\xbf\xfe\xff\0 \t\r\n"  # the bytes that they have in any Unicode encoding


def sniff_encoding(head: bytes) -> str:
    """The Unicode encoding of a stream that starts with `head`: UTF-8, unless it is UTF-16 or UTF-32."""
    if b"\0" not in head:  # those two spell every ASCII character with one
        return "utf-8-sig"
    from charset_normalizer import from_bytes

    match = from_bytes(head, cp_isolation=_UNICODE + _UNMARKED_UTF16, preemptive_behaviour=False).best()
    return match.encoding if match and match.encoding != "utf_8" else "utf-8-sig"


def opens_with(head: bytes, character: str) -> bool:
    """Whether this ASCII character comes first, after any space. Unlike `sniff_encoding`, it costs next to nothing."""
    return head.lstrip(_MARKS_AND_SPACE).startswith(character.encode())


def _decode(content: bytes) -> str | None:
    """Text with plain newlines, or None if it is in none of the encodings that we read."""
    from charset_normalizer import from_bytes

    encodings = _UNICODE + (_UNMARKED_UTF16 if b"\0" in content else _CODE_PAGES)
    matches = from_bytes(content, cp_isolation=encodings, threshold=math.inf, preemptive_behaviour=False)
    # It ranks by likeness to prose, which a list of names lacks; and bytes are seldom valid UTF-8 by chance.
    match = min(matches, key=lambda one: "utf_8" not in one.could_be_from_charset or "\0" in str(one), default=None)
    return None if match is None else str(match).replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")


def read_text(path: Path, *, limit: int = MAX_TEXT_BYTES) -> str:
    try:
        with path.open("rb") as stream:
            content = b"" if (oversize := path.stat().st_size > limit) else stream.read(limit + 1)
    except OSError as error:
        raise unreadable(path, error) from None
    if oversize or len(content) > limit:
        raise InputError(
            f"is over the limit of {limit >> 20} MiB for such a file", subject=path, remedy="check the path"
        )
    text = _decode(content)
    if text is None or "\0" in text:
        cause = "is binary, or in an unknown encoding, where text was expected"
        raise InputError(cause, subject=path, remedy="check the path, or save it as UTF-8 text")
    return text


def read_json(path: Path, *, limit: int = MAX_TEXT_BYTES) -> Any:
    """JSON5, which allows the comments and trailing commas of a file that was edited by hand."""
    import pyjson5

    text = read_text(path, limit=limit)
    try:
        return pyjson5.decode(text, maxdepth=MAX_JSON_DEPTH)
    except pyjson5.Json5NestingTooDeep:
        cause = f"nests too deeply, past the limit of {MAX_JSON_DEPTH} levels"
        raise InputError(cause, subject=path, remedy="check the path") from None
    except pyjson5.Json5DecoderException as error:
        cause = f"is not valid JSON: {_json_fault(str(error.message), text)}"
        raise InputError(cause, subject=path, remedy="correct that line, or export the file again") from None


def _json_fault(message: str, text: str) -> str:
    """The parser's "Expected b'colon' near 13, found U+0032" as "expected colon (line 2)"."""
    fault, _, place = message.partition(" near ")
    fault = re.sub(r"b'(.*?)'", r"\1", fault.removesuffix(" starting")).lower()
    fault = re.sub(r"u\+([0-9a-f]+)", lambda code: repr(chr(int(code[1], 16))), fault)
    offset = re.match(r"\d*", place)
    line = text.count("\n", 0, int(offset[0] or 0) if offset else 0) + 1
    return f"{fault} (line {line})"


def split_rows(text: str, source: Path | str) -> list[list[str]]:
    """The rows of a comma, semicolon or tab separated table: cells trimmed, empty rows and trailing cells dropped."""
    if declared := re.match(r'"?sep=(.)"?\n', text):  # Excel's way to state it
        delimiter, text = declared[1], text[declared.end() :]
    else:
        delimiter = _delimiter(text)
    rows = []
    try:
        for row in csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True):
            cells = [cell.strip() for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                rows.append(cells)
    except csv.Error as error:
        raise InputError(f"is not a valid table: {error}", subject=source, remedy="check its quotes") from None
    return rows


def _delimiter(text: str) -> str:
    # A title or an empty line says nothing, and the sniffer's time grows with the square of its sample.
    rows = [line for line in text[:4096].splitlines() if set(line) & set(_DELIMITERS)]
    try:
        return csv.Sniffer().sniff("\n".join(rows[:10]), _DELIMITERS).delimiter
    except csv.Error:  # it has no answer for one column, or for rows of different lengths
        return max("\t;,", key=lambda mark: sum(mark in row for row in rows))


def read_rows(path: Path) -> list[list[str]]:
    return split_rows(read_text(path), path)
