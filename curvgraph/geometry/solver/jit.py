"""The decorators that compile the solver's functions with numba."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels allocate nothing, so reference counting is off: it would cost more than a pivot does.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "_nrt": False}
# numba's cache only notices edits to a kernel's own file. So each kernel's name carries a checksum
# of the modules that kernels share.
_SHARED_MODULES = "jit simd basis simplex bipartite edges euclidean network distances rough".split()
_SHARED_MODULES += [
    f"sparse/{name}"
    for name in "problems first_trees rough_matrix solving balls shortcuts local_tables".split()
]
_SHARED_CHECKSUM = zlib.crc32(
    b"".join((Path(__file__).parent / f"{name}.py").read_bytes() for name in _SHARED_MODULES)
)


def _compile_with_cache(function: Function, **options: Any) -> Function:
    function.__qualname__ += f"_{_SHARED_CHECKSUM:08x}"
    try:
        return cast(Function, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # There is no writable cache folder anywhere.
        return cast(Function, numba.njit(**options)(function))


def kernel(function: Function) -> Function:
    """Compile on first use, release the GIL, and keep the machine code on disk."""
    return _compile_with_cache(function, **_OPTIONS)


def routine(function: Function) -> Function:
    """Compile a kernel that allocates its own arrays, since doing so in Python holds the GIL."""
    return _compile_with_cache(function, **_OPTIONS | {"_nrt": True})


def brief_routine(function: Function) -> Function:
    """Compile a routine that keeps the GIL, since it ends sooner than a waiting thread would wake.

    It also stands in for a few calls of NumPy, each of which would hand the GIL over.
    """
    return _compile_with_cache(function, **_OPTIONS | {"_nrt": True, "nogil": False})


def helper(function: Function) -> Function:
    """Keep a function as plain Python, but let routines call it too."""
    return register_jitable(function)


def step(function: Function, **options: Any) -> Function:
    """Compile a part of a kernel. Python cannot call it, which spares compiling a wrapper."""
    options |= {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": True}
    return cast(Function, numba.njit(**options | _OPTIONS)(function))


def fused_step(function: Function) -> Function:
    """Compile a step in which a product and a sum may become one instruction."""
    return step(function, fastmath={"contract"})


def summing_step(function: Function) -> Function:
    """Compile a step whose sums may also be reordered, so that they can run in vectors."""
    return step(function, fastmath={"contract", "reassoc", "nsz"})
