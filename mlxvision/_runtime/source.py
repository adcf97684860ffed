"""Reads kernel bodies from metal_src/ and fixes their compile-time choices."""

import hashlib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import mlx.core as mx

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the kernels inside the package; a checkout keeps them beside it.
METAL_SRC = (_PACKAGE if (_PACKAGE / "metal_src").is_dir() else _PACKAGE.parent) / "metal_src"

TYPE_NAMES = {
    mx.float32: "float",
    mx.float16: "half",
    mx.bfloat16: "bfloat",
    mx.bool_: "bool",
    mx.uint8: "uchar",
    mx.int16: "short",
    mx.int32: "int",
    mx.uint32: "uint",
    mx.int64: "long",
    mx.uint64: "ulong",
}

_DECLARATION = re.compile(r"^// @(\w+) +(\w+(?:, \w+)*)", re.MULTILINE)
_INCLUDE = re.compile(r'^#include "(.+)"$', re.MULTILINE)

type Constant = mx.Dtype | bool | int
type Shape = tuple[int, ...]
type Triple = tuple[int, int, int]
# (inputs, output shapes, threadgroups, threads in each) -> outputs
type Launcher = Callable[[Sequence[mx.array], Sequence[Shape], Triple, Triple], list[mx.array]]


@dataclass(frozen=True)
class Variant:
    """A kernel with every dtype and template value chosen: what a back end compiles."""

    name: str
    header: str
    body: str
    inputs: dict[str, mx.Dtype]
    outputs: dict[str, mx.Dtype]
    atomic: bool


class Source:
    """A kernel body, its headers, and the signature that its `// @kind names` lines declare."""

    def __init__(self, name: str) -> None:
        text = (METAL_SRC / f"{name}.metal").read_text(encoding="utf-8")
        declared: dict[str, list[str]] = {
            kind: [] for kind in ("input", "output", "atomic", "template", "int", "float")
        }
        for kind, names in _DECLARATION.findall(text):
            declared[kind] += names.split(", ")
        self.name = name
        self.inputs = declared["input"]
        self.outputs = declared["atomic"] or declared["output"]
        self.atomic = bool(declared["atomic"])
        self.templates = declared["template"]
        self.scalars = declared["int"] + declared["float"]
        self.scalar_format = "i" * len(declared["int"]) + "f" * len(declared["float"])
        self.header = "".join(_code(header) for header in _headers(text, {}).values())
        self.body = _code(text)

    def variant(
        self,
        constants: Sequence[Constant],
        input_dtypes: Sequence[mx.Dtype],
        output_dtypes: Sequence[mx.Dtype],
    ) -> Variant:
        """The body behind a prologue that defines its template values and unpacks its scalars."""
        lines = [_define(*pair) for pair in zip(self.templates, constants, strict=True)]
        for i, (name, kind) in enumerate(zip(self.scalars, self.scalar_format, strict=True)):
            type_name = "int" if kind == "i" else "float"
            lines.append(f"const {type_name} {name} = as_type<{type_name}>(mv_scalars[{i}]);")
        body = "\n".join([*lines, self.body])
        inputs = dict(zip(self.inputs, input_dtypes, strict=True))
        if self.scalars:
            inputs["mv_scalars"] = mx.uint32
        outputs = dict(zip(self.outputs, output_dtypes, strict=True))
        # MLX finds a compiled kernel by its name, so the name must determine the source.
        digest = hashlib.sha256(f"{self.header}{body}{inputs}{outputs}".encode()).hexdigest()
        name = f"{self.name}_{digest[:12]}"
        return Variant(name, self.header, body, inputs, outputs, self.atomic)


def _define(name: str, value: Constant) -> str:
    if isinstance(value, mx.Dtype):
        return f"typedef {TYPE_NAMES[value]} {name};"
    return f"constexpr {type(value).__name__} {name} = {str(value).lower()};"


def _headers(text: str, found: dict[str, str]) -> dict[str, str]:
    """Every header that `text` needs, once, each after those that it includes."""
    for name in _INCLUDE.findall(text):
        if name not in found:
            header = (METAL_SRC / "include" / name).read_text(encoding="utf-8")
            _headers(header, found)[name] = header
    return found


def _code(text: str) -> str:
    # Comments go because MLX adds kernel parameters for words that it finds even in them.
    return _INCLUDE.sub("", re.sub(r"//.*", "", text))
