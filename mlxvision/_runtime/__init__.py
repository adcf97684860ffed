"""Runs one Metal kernel body on Metal, CUDA or the CPU, and gives it derivatives. Knows no op."""

import re
import sys

try:
    import mlx.core  # noqa: F401
except ImportError as error:
    if sys.platform != "linux":
        raise
    raise ImportError(
        f"mlxvision cannot load MLX ({error}). On Linux MLX needs a back end: run "
        "pip install 'mlx[cpu]', or 'mlx[cuda12]' or 'mlx[cuda13]' for an NVIDIA GPU."
    ) from error

from .autodiff import broadcast_mapped, custom_op, linear_op, merge_batch, vmap_over_batch
from .kernel import (
    FEWEST_ON_DEVICE,
    MAX_THREADS,
    Kernel,
    Launch,
    backend_name,
    ceil_div,
    checked,
    planned,
    vector_width,
)
from .source import Shape
from .toolchain import MLX_VERSION
from .waiting import awaited, head

# Earlier releases fail under a custom function's `jvp` and `vmap`, and round compiled constants.
if [int(part) for part in re.findall(r"\d+", MLX_VERSION)[:3]] < [0, 32, 5]:
    raise ImportError(
        f"mlxvision needs MLX 0.32.5 or later, found {MLX_VERSION}. Run: pip install -U mlx"
    )

__all__ = [
    "FEWEST_ON_DEVICE",
    "MAX_THREADS",
    "MLX_VERSION",
    "Kernel",
    "Launch",
    "Shape",
    "awaited",
    "backend_name",
    "broadcast_mapped",
    "ceil_div",
    "checked",
    "custom_op",
    "head",
    "linear_op",
    "merge_batch",
    "planned",
    "vector_width",
    "vmap_over_batch",
]
