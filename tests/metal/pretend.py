"""Sends the public ops through the real Metal back end, with a stand-in for the Mac behind it."""

import contextlib
from dataclasses import dataclass
from unittest import mock

import mlx.core as mx

from mlxvision._runtime import kernel, metal
from mlxvision._runtime.source import Variant

metal_kernel = mx.fast.metal_kernel


@dataclass
class Launch:
    """The arguments of `mx.fast.metal_kernel`, and of one call of its result."""

    definition: dict
    call: dict

    @property
    def kernel(self):
        """The body's name in metal_src/."""
        return self.definition["name"].rpartition("_")[0]

    @property
    def variant(self):
        made, call = self.definition, self.call
        return Variant(
            made["name"],
            made["header"],
            made["source"],
            {name: x.dtype for name, x in zip(made["input_names"], call["inputs"], strict=True)},
            dict(zip(made["output_names"], call["output_dtypes"], strict=True)),
            made["atomic_outputs"],
        )


def zeros(launch):
    return list(
        map(mx.zeros, launch.call["output_shapes"], launch.call["output_dtypes"], strict=True)
    )


class _Backend:
    NAME = "pretend Metal"
    run = None

    def build(self, variant):
        with mock.patch.object(mx.fast, "metal_kernel", self._define):
            return metal.build(variant)

    def _define(self, **definition):
        return lambda **call: self.run(Launch(definition, call))


_BACKEND = _Backend()


class _Cpu:
    NAME = "CPU"
    build = _BACKEND.build


_CPU = _Cpu()


@contextlib.contextmanager
def on_metal(run=zeros):
    """Inside, `run(launch)` computes each kernel's outputs. Yields the list of launches so far."""
    launches = []

    def record(launch):
        # MLX passes these on unchecked: a 0-d input is no pointer, and an empty array no buffer.
        shapes = [x.shape for x in launch.call["inputs"]] + list(launch.call["output_shapes"])
        assert all(shape and 0 not in shape for shape in shapes), (launch.kernel, shapes)
        launches.append(launch)
        return run(launch)

    with (
        mock.patch.object(kernel, "current_backend", lambda: _BACKEND),
        mock.patch.object(_BACKEND, "run", record),
    ):
        yield launches


@contextlib.contextmanager
def as_a_cpu(run):
    """`on_metal`, with the launches that are planned for a CPU, whose groups are one thread."""

    def alone(launch):
        groups = [
            g // t for g, t in zip(launch.call["grid"], launch.call["threadgroup"], strict=True)
        ]
        return run(
            Launch(launch.definition, launch.call | {"grid": groups, "threadgroup": (1, 1, 1)})
        )

    with (
        on_metal(alone) as launches,
        mock.patch.object(kernel, "current_backend", lambda: _CPU),
        mock.patch.object(kernel, "cpu", _CPU),
    ):
        yield launches


def distinct(launches):
    """One launch of each compiled variant."""
    return list({launch.definition["name"]: launch for launch in launches}.values())


def handwritten(body, inputs, header="", threads=64, groups=1, atomic=False, dtype=None):
    """A launch of a body that reads `x` (and `y`) and writes `out`, for planting faults."""
    dtype = dtype or inputs[0].dtype
    definition = {
        "name": "planted_0",
        "input_names": ["x", "y"][: len(inputs)],
        "output_names": ["out"],
        "source": body,
        "header": header + "\n",
        "atomic_outputs": atomic,
    }
    call = {
        "inputs": inputs,
        "output_shapes": [inputs[0].shape],
        "output_dtypes": [dtype],
        "grid": (int(threads * groups), 1, 1),
        "threadgroup": (threads, 1, 1),
        "init_value": 0 if atomic else None,
    }
    return Launch(definition, call)
