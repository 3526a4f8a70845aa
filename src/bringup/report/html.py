"""Pages that open offline: one file, with its style, data and scripts inside."""

from __future__ import annotations

import html
import re
import zlib
from base64 import b64encode
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePath
from typing import Any

import jinja2
from jinja2.bccache import Bucket
from markupsafe import Markup, escape

from bringup.core.results.base import Result
from bringup.core.results.encoding import encode_json, escape_surrogates
from bringup.report import text
from bringup.report.kinds import drawer

_ROOT = Path(__file__).parent
_MOST_PLAIN_BYTES = 1_500_000  # compressing takes longer than all else, so only data that needs it is


def render_page(template: str, result: Result, **context: Any) -> str:
    """Fill a template that extends `templates/base.html`. Its name is a path under this package."""
    return _environment().get_template(template).render(result=result, **context)


def notebook_frame(result: Result) -> str:
    page = html.escape(escape_surrogates(drawer(result).page(result)))
    return f'<iframe sandbox="allow-scripts" style="width:100%;height:46rem;border:0" srcdoc="{page}"></iframe>'


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_ROOT),
        bytecode_cache=_compiled_templates(),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(asset=_asset, page_data=_page_data)
    environment.filters.update(duration=text.duration, byte_size=text.byte_size, with_code=_with_code)
    environment.filters.update(counted=text.counted, printable=text.printable, file_name=_file_name)
    return environment


class _CompiledTemplates(jinja2.FileSystemBytecodeCache):
    """Compiling the templates anew would cost a quarter of a short job."""

    def dump_bytecode(self, bucket: Bucket) -> None:
        with suppress(OSError):
            super().dump_bytecode(bucket)


def _compiled_templates() -> jinja2.BytecodeCache | None:
    with suppress(OSError, RuntimeError):  # Jinja insists on a temporary folder that only this user can write
        return _CompiledTemplates()
    return None


def _file_name(path: str) -> str:
    return text.printable(PurePath(path).name or path)


def _with_code(sentence: str) -> Markup:
    """What the terminal shows between backticks is set as code."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(sentence))))


def _asset(name: str) -> Markup:
    return Markup((_ROOT / name).read_text(encoding="utf-8"))


def _page_data(name: str, value: object) -> Markup:
    """An element for `pageData` in base.js to read. Nothing in the value can close it."""
    content = encode_json(value).replace(b"<", rb"\u003c")
    kind = "application/json"
    if len(content) > _MOST_PLAIN_BYTES:
        kind, content = "application/zlib", b64encode(zlib.compress(content, level=4))
    return Markup(f'<script id="{name}" type="{kind}">{content.decode()}</script>')
