"""The command to run next, made from the one that gave a result, so that it can be pasted as it is."""

from __future__ import annotations

import os
import shlex
from collections.abc import Sequence

from bringup.core.results.base import Result
from bringup.results.provenance import is_own, without_options


def follow_up(result: Result, *added: str, kind: str = "", without: Sequence[str] = ()) -> str:
    """The result's command with other options, or as another `kind` of command.

    Empty if the result came from Python or from another command, or is a stranger's, whose options could run code.
    """
    if result.command[1:2] != [result.kind] or "--" in result.command or not is_own(result):
        return ""
    kept = without_options(result.command[2:], "-o", "--output", "--json", "--extract", *without)
    command = shlex.join(["bringup", kind or result.kind, *kept, *added])
    is_elsewhere = result.directory not in ("", os.getcwd())  # where its relative paths would not hold
    return f"cd {shlex.quote(result.directory)} && {command}" if is_elsewhere else command
