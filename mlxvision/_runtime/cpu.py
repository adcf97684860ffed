"""The CPU back end: the body behind compat/cpu.h, run by the lazy primitive in primitive.cpp."""

import ctypes
import functools
import os
import platform
import struct
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import mlx.core as mx

from . import cpp, toolchain
from .source import Launcher, Shape, Triple, Variant
from .toolchain import MLX_VERSION

NAME = "CPU"

_LIBRARY_FLAGS = ("-shared", "-fPIC", "-w")
_KERNEL_FLAGS = (
    *("-std=c++17", "-O3", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"),
    # Apple silicon ("arm64") needs no flag: its baseline has every instruction that we use.
    *{
        "x86_64": ("-march=native", "-mprefer-vector-width=512"),
        "aarch64": ("-mcpu=native",),
    }.get(platform.machine(), ()),
)
# GCC would turn loops over a pack into calls to memcpy and memset. Clang is slower with this.
_GCC_FLAGS = ("-fno-builtin",)


def build(variant: Variant) -> Launcher:
    primitive = _primitive()
    source = cpp.compat("common.h", "host.h", "cpu.h", "cpu_f16c.h") + cpp.host_function(variant)
    source = source.replace("#pragma unroll\n", "#pragma GCC unroll 32\n")  # GCC ignores the first
    flags = _LIBRARY_FLAGS + _KERNEL_FLAGS + (_GCC_FLAGS if toolchain.is_gcc() else ())
    path = toolchain.build(variant.name, source, flags)
    function = ctypes.cast(ctypes.CDLL(str(path)).run_thread, ctypes.c_void_p)
    dtypes = list(variant.outputs.values())
    fixed = function.value, len(variant.inputs), len(dtypes), variant.atomic
    pack = struct.Struct(f"P6i{len(variant.inputs) + len(dtypes)}P").pack  # a `Call`

    def launch(
        inputs: Sequence[mx.array], shapes: Sequence[Shape], groups: Triple, threads: Triple
    ) -> list[mx.array]:
        # The primitive takes its shapes and dtypes from these placeholders, then takes their place.
        outputs = [*map(mx.zeros, shapes, dtypes, strict=True)]
        if primitive.launch(pack(*fixed, *groups, *map(id, inputs), *map(id, outputs))):
            raise RuntimeError(f"{variant.name}: {primitive.last_error().decode()}")
        return outputs

    return launch


def eagerly[R](function: Callable[[], R]) -> R:
    """`function()`, with each launch whose inputs are ready run at once, on this thread."""
    primitive = _primitive()
    primitive.set_eager(True)
    try:
        return function()
    finally:
        primitive.set_eager(False)


@functools.cache
def _primitive() -> ctypes.PyDLL:
    root = Path(mx.__file__).parent
    flags = ("-std=c++20", "-O2", "-pthread", f"-I{root / 'include'}", f"-L{root / 'lib'}", "-lmlx")
    source = Path(__file__).with_name("primitive.cpp").read_text(encoding="utf-8")
    path = toolchain.build("primitive", source, (*_LIBRARY_FLAGS, *flags, f"-Wl,-rpath,{root}/lib"))
    library = ctypes.PyDLL(str(path))
    library.last_error.restype = ctypes.c_char_p
    library.learn_layout.restype = ctypes.c_int64

    probe = mx.zeros((3, 5, 7))
    layout = object.__basicsize__, ctypes.py_object(probe), mx.array.__basicsize__
    if library.learn_layout(*layout) != probe.size:
        raise RuntimeError(
            f"mlxvision's CPU back end does not know the array layout of MLX {MLX_VERSION}. "
            "Upgrade mlxvision, or install MLX 0.32.5."
        )
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    library.start_workers(cores - 1)
    return library
