"""Compile a kernel once, and keep it on disk."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba import njit
from numpy import ndarray

Arrays = tuple[ndarray, ...]

_INCLUDED = ("buffers.py", "jit.py", "simd.py", "vector_loops.py")
_DIGEST = zlib.crc32(b"".join(Path(__file__).with_name(name).read_bytes() for name in _INCLUDED))


def kernel(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Compile a serial function that releases the GIL."""
    # numba's cache watches only a function's own file. It is filed by name, so the name carries the other files.
    function.__qualname__ += f"_{_DIGEST:08x}"
    compiled = njit(function, nogil=True, error_model="numpy", **options)
    with suppress(RuntimeError):  # nowhere is writable, so each process compiles for itself
        compiled.enable_caching()
    return compiled


def inlined(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make a long function part of the kernel that calls it. As a kernel of its own, it would be compiled twice."""
    return kernel(function, inline="always")


def summing_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a kernel whose sums may be reordered, so that LLVM can vectorise them. NaNs keep their meaning."""
    return kernel(function, fastmath={"reassoc", "contract"})
