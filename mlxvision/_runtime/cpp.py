"""Turns Metal text into C++. Only address spaces need rewriting; compat/ supplies the rest."""

import re
from collections.abc import Callable

from .source import METAL_SRC, TYPE_NAMES, Variant

_THREADGROUP_ARRAY = re.compile(
    r"\bthreadgroup (?P<type>[\w:<>, ]+) (?P<name>\w+)(?P<sizes>\[[^;]*);"
)
_ADDRESS_SPACE = re.compile(r"\b(device|constant|threadgroup|thread)\b")


# Turns a match of a threadgroup array's `type`, `name` and `sizes` into its declaration.
type Declare = Callable[[re.Match[str]], str]


def _local(array: re.Match[str]) -> str:
    return f"{array['type']} {array['name']}{array['sizes']};"


def compat(*names: str) -> str:
    return "".join((METAL_SRC / "compat" / name).read_text(encoding="utf-8") for name in names)


def translate(text: str, threadgroup: Declare = _local) -> str:
    """Drop address spaces, and declare each threadgroup array as `threadgroup` says."""
    # Macros cannot do this: CUDA's own `__device__` expands to the word `device`.
    return _ADDRESS_SPACE.sub("", _THREADGROUP_ARRAY.sub(threadgroup, text))


def parameters(variant: Variant) -> list[str]:
    """The C++ parameters: each input and its shape, then the outputs."""
    declared = []
    for name, dtype in variant.inputs.items():
        declared.append(f"const {TYPE_NAMES[dtype]}* __restrict {name}")
        declared.append(f"const int* __restrict {name}_shape")
    for name, dtype in variant.outputs.items():
        declared.append(f"{TYPE_NAMES[dtype]}* __restrict {name}")
    return declared


def host_function(variant: Variant, threadgroup: Declare = _local) -> str:
    """The body as `run_thread(buffers, group, groups)`, with `buffers` in `parameters` order."""
    declared = parameters(variant)
    arguments = ", ".join(f"Untyped{{buffers[{i}]}}" for i in range(len(declared)))
    return f"""{translate(variant.header)}
static void body({", ".join(declared)},
    const uint3 threadgroup_position_in_grid, const uint3 threadgroups_per_grid) {{
{translate(variant.body, threadgroup)}
}}
extern "C" void run_thread(void* const* buffers, uint3 group, uint3 groups) {{
  body({arguments}, group, groups);
}}
"""
