"""Python values as the text that the library reads."""

import operator
import os
import re
from collections.abc import Mapping
from datetime import timedelta
from typing import SupportsFloat, SupportsIndex

from ._error import Error

_BARE = re.compile(r"""[^ \t\r\n'"(\[][^ \t\r\n]*""")


def c_string(text: str, what: str) -> bytes:
    if not isinstance(text, str):
        raise Error(f"{what} must be a str, not {type(text).__name__}")
    if "\0" in text:
        raise Error(f"{what} cannot hold a NUL character")
    return text.encode(errors="surrogateescape")


def _quoted(text: str) -> str:
    return text if _BARE.fullmatch(text) else '"' + text.replace('"', '""') + '"'


def _number(name: str, value: object) -> str:
    if isinstance(value, int):
        return str(operator.index(value))
    if isinstance(value, SupportsFloat | SupportsIndex):
        try:
            return repr(float(value)).removesuffix(".0")
        except (TypeError, ValueError, RuntimeError):
            pass
    raise Error(f"{name} takes text, a path, a bool, a number or a pair of numbers, not {value!r}")


def _spell(name: str, value: object) -> str:
    if type(value) is float:
        return repr(value)
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, str | bytes | os.PathLike):
        return _quoted(os.fsdecode(value))
    if isinstance(value, tuple | list) and value:
        return ",".join(_number(name, item) for item in value)
    if isinstance(value, timedelta):
        return f"{value.total_seconds()!r}s"
    return _number(name, value)


def settings_text(settings: Mapping[str, object], text: str | None = None) -> bytes:
    """A value of None leaves its setting out. Free text goes last, so it can swallow nothing."""
    words = []
    for name, value in settings.items():
        if not name.isidentifier():
            raise Error(f"unknown setting {name!r}")
        if value is not None:
            words.append(f"{name}={_spell(name, value)}")
    if text is not None:
        c_string(text, "the settings")
        words.append(text)
    return c_string(" ".join(words), "a setting")
