"""How the kernels are compiled."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels allocate nothing, so reference counting is off: it would cost more than a pivot does.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "_nrt": False}
# numba's cache notices edits to a kernel's own file only, so its name carries those of the others.
_SHARED = "jit simd basis simplex bipartite edges euclidean network distances rough".split()
_SHARED += [f"sparse/{name}" for name in ("problems", "first_trees", "rough_matrix", "solving")]
_SHARED_CHECKSUM = zlib.crc32(
    b"".join((Path(__file__).parent / f"{name}.py").read_bytes() for name in _SHARED)
)


def _compiled(function: Function, **options: Any) -> Function:
    function.__qualname__ += f"_{_SHARED_CHECKSUM:08x}"
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # No writable cache folder anywhere.
        return cast(Function, numba.njit(**options)(function))


def kernel(function: Function) -> Function:
    """Compile on first use, release the GIL, and keep the machine code on disk."""
    return _compiled(function, **_OPTIONS)


def routine(function: Function) -> Function:
    """A kernel that allocates its own arrays, since doing so in Python holds the GIL."""
    return _compiled(function, **_OPTIONS | {"_nrt": True})


def helper(function: Function) -> Function:
    """A Python function that routines can call too."""
    return register_jitable(function)


def step(function: Function) -> Function:
    """A part of a kernel. It cannot be called from Python, which spares compiling a wrapper."""
    options: Any = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": True}
    return cast(Function, numba.njit(**options | _OPTIONS)(function))
