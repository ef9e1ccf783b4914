"""Calls into the C library."""

import ctypes
import os

_LIBC = ctypes.CDLL(None, use_errno=True)


def libc(function: str, *arguments: object, about: str = "") -> int:
    """Call a function that returns a negative number when it fails. Then `about` says what was being done."""
    result: int = getattr(_LIBC, function)(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), about or None)
    return result


def write_setting(path: str, value: bytes) -> None:
    with open(path, "wb", buffering=0) as file:
        file.write(value)
