"""Timers. Each takes a number of calls, makes them, waits once, and returns the seconds taken."""

import functools
import statistics
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any

import mlx.core as mx
import torch

from .data import synchronize_torch, torch_device

type Timer = Callable[[int], float]

_BATCH = 10
# Calls this slow gain nothing from batching.
_SLOW_SECONDS = 0.01


def microseconds(timers: Sequence[Timer], batched: bool) -> float:
    """The median time of one call, after warming up, by the fastest way to make a batch."""
    last = _median(timers[-1], batched)
    if not batched or last > _SLOW_SECONDS * 1e6:
        return last
    return min([last, *[_median(timer, batched) for timer in timers[:-1]]])


def _median(timer: Timer, batched: bool) -> float:
    timer(1)
    once = timer(1)
    calls = _BATCH if batched and once < _SLOW_SECONDS else 1
    repeats = max(5, min(9 if calls > 1 else 25, int(0.03 / (once * calls))))
    return statistics.median(timer(calls) for _ in range(repeats)) / calls * 1e6


def mlx_calls(function: Callable[[], Any]) -> list[Timer]:
    """Two timers. One evaluates the batch at its end. One treats each call as PyTorch does: it
    starts the call on a GPU or finishes it on a CPU, and drops the result."""
    submit = mx.eval if torch_device().type == "cpu" else mx.async_eval

    def together(calls: int) -> float:
        start = perf_counter()
        mx.eval([function() for _ in range(calls)])
        return perf_counter() - start

    def one_by_one(calls: int) -> float:
        start = perf_counter()
        for _ in range(calls - 1):
            submit(function())
        mx.eval(function())  # a stream runs in order
        return perf_counter() - start

    return [together, one_by_one]


def python_microseconds(function: Callable[[], Any]) -> float:
    """The median time to make a lazy call, without evaluating it."""

    def timer(calls: int) -> float:
        start = perf_counter()
        for _ in range(calls):
            function()
        return perf_counter() - start

    return _median(timer, batched=True)


def mlx_backward(
    function: Callable[..., mx.array], primals: list[mx.array], cotangent: mx.array
) -> list[Timer]:
    """Times `mx.vjp` and the evaluation of its gradients.

    The last timer stops the clock for the forward pass. The others pay for its Python, and for its
    kernels if the gradients need them, but can overlap Python with the device.
    """

    def timer(calls: int) -> float:
        seconds = 0.0

        def forward(*arrays: mx.array) -> mx.array:
            nonlocal seconds
            start, result = perf_counter(), function(*arrays)
            seconds -= perf_counter() - start
            return result

        start = perf_counter()
        results = [mx.vjp(forward, primals, [cotangent]) for _ in range(calls)]
        seconds += perf_counter() - start
        mx.eval([outputs for outputs, _ in results])
        start = perf_counter()
        mx.eval([gradients for _, gradients in results])
        return seconds + perf_counter() - start

    return [*mlx_calls(lambda: mx.vjp(function, primals, [cotangent])[1]), timer]


def torch_calls(function: Callable[[], Any]) -> list[Timer]:
    def timer(calls: int) -> float:
        synchronize_torch()
        start = perf_counter()
        for _ in range(calls):
            function()
        synchronize_torch()
        return perf_counter() - start

    return [timer]


@functools.cache
def copy_rate() -> float:
    """Bytes read and written in a microsecond by a copy far larger than any cache."""
    source = torch.rand(2**27, device=torch_device())
    target = torch.empty_like(source)
    return 2 * source.nbytes / microseconds(torch_calls(lambda: target.copy_(source)), batched=True)
