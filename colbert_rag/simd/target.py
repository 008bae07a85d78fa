"""Which instructions kernels may use, and how they are compiled."""

import functools
from collections.abc import Callable
from typing import Any

import numba
from numba.core.codegen import get_host_cpu_features

# Kernels allocate nothing, so reference counting would only slow compiling and running.
_OPTIONS = {"nogil": True, "_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


@functools.cache
def instruction_set() -> str:
    """`avx512`, `avxvnni`, `avx2` or `generic`. NUMBA_CPU_NAME and NUMBA_CPU_FEATURES restrict it."""
    chosen = numba.config.CPU_FEATURES
    features = (get_host_cpu_features() if chosen is None else chosen).split(",")
    for name, feature in (("avx512", "+avx512vnni"), ("avxvnni", "+avxvnni"), ("avx2", "+avx2")):
        if feature in features:
            return name
    return "generic"


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls, keeping the machine code on disk."""
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # numba found no writable folder, beside the source or in the user's cache
        return numba.njit(**_OPTIONS)(function)


def routine(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call."""
    return numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)
