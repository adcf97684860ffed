"""The CUDA back end: the body behind compat/cuda.h."""

import re

import mlx.core as mx

from . import cpp, gpu
from .source import Launcher, Variant

NAME = "CUDA"


def translate(variant: Variant) -> tuple[str, str]:
    """The header and the body as CUDA.

    A slice may start at any element, and a misaligned wide load is fatal on CUDA. Testing each
    load would keep loads from overlapping, so the kernel tests its inputs once, and then runs one
    of two copies of the body: with wide accesses, or as it is written.
    """
    compat, header = cpp.compat("common.h", "cuda.h"), cpp.translate(variant.header)
    body = cpp.translate(variant.body, _shared)
    # Metal assumes that buffers do not overlap, which lets loads pass stores. MLX's CUDA does not.
    names = [*variant.inputs, *variant.outputs]
    restricted = ", ".join(f"decltype({name}) __restrict {name}" for name in names)
    body = f"[&]({restricted}) {{\n{body}\n}}({', '.join(names)});"
    if "Pack" not in header:
        return compat + header, body
    wide_header, wide_body = (
        re.sub(r"\bmv\b", "mv_aligned", text)
        for text in (cpp.compat("cuda_aligned.h") + header, body)
    )
    tests = [f"starts_aligned({name}, {name}_shape, {name}_ndim)" for name in variant.inputs]
    addresses = " | ".join(f"ulong({name})" for name in variant.inputs)
    aligned = f"({addresses}) % 16 == 0 || ({' && '.join(tests)})"
    body = f"if ({aligned}) {{\n{wide_body}\n}} else {{\n{body}\n}}"
    return compat + wide_header + header, body


def _shared(array: re.Match[str]) -> str:
    name, sizes = array["name"], array["sizes"]
    storage = f"shared_bytes<{array.start()}, sizeof({array['type']}{sizes})>()"
    return f"auto& {name} = *({array['type']} (*){sizes}){storage};"


def build(variant: Variant) -> Launcher:
    header, body = translate(variant)
    kernel = mx.fast.cuda_kernel(
        name=variant.name,
        input_names=list(variant.inputs),
        output_names=list(variant.outputs),
        source=body,
        header=header,
    )
    return gpu.launcher(kernel, variant)
