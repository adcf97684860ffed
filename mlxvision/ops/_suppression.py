"""Exact greedy NMS of a batch, in tiles. metal_src/include/nms.h describes the mask."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import mlx.core as mx
import numpy as np

from .._runtime import (
    FEWEST_ON_DEVICE,
    MAX_THREADS,
    Kernel,
    Launch,
    backend_name,
    broadcast_mapped,
    ceil_div,
    custom_op,
    planned,
)
from ._sizes import evenly

_RANK = Kernel("nms_rank")
_MASK = Kernel("nms_mask")
_SWEEP = Kernel("nms_sweep")

_TILE, _BLOCK = 8192, 256  # as in nms.h
# Large tiles save launches. Small ones save comparisons and memory, and can stop sooner.
_PADDED_TILE, _CPU_TILE = 3072, 1024
# Candidates that share a threadgroup of the mask on a GPU. Fewer would stage rivals too often.
_PER_GROUP = 16
# Up to this many pairs of scores, counting beats mx.argsort.
_COUNTED_PAIRS = 10_000**2
# A GPU holds the mask and the kept boxes of every tile in its queue. Where those grow with N, the
# caller waits for the result in any case, so it also waits after this many tiles.
_QUEUED_TILES = 5
_NO_LIMIT = 2**31 - 1


class Rule(NamedTuple):
    """One NMS problem, apart from its arrays.

    `max_output` fixes the width of the result, which is otherwise N. A box's width is
    `x2 - x1 + extra`. Only the best `max_candidates` boxes take part.
    """

    iou_threshold: float
    max_output: int | None = None
    score_threshold: float | None = None
    extra: float = 0.0
    max_candidates: int = _NO_LIMIT


@planned
def suppression(rule: Rule, on_host: bool = False) -> Callable[..., Any]:
    """The op from float32 boxes (..., N, 4), scores (..., N) and perhaps labels (..., N), to the
    kept indices and their count (...). A constant to autodiff. Only with `max_output` can it be
    compiled or mapped."""

    def vmap(arrays: Sequence[mx.array], mapped: Sequence[bool]) -> Any:
        return suppression(rule)(*broadcast_mapped(arrays, mapped))

    return custom_op("nms", partial(run, rule, on_host=on_host), vmap=vmap, variables=0)


def run(rule: Rule, *arrays: mx.array, on_host: bool = False) -> list[mx.array]:
    """The launches of `suppression`. `on_host` is for one set of boxes, and no `max_output`."""
    boxes, scores, labels = arrays[0], arrays[1], arrays[-1]  # scores stand in for absent labels
    batch = scores.shape[:-1]
    if not scores.size or rule.max_output == 0:
        return [mx.full((*batch, rule.max_output or 0), -1, mx.int32), mx.zeros(batch, mx.int32)]
    rank, tiles = _plan(rule, scores.shape, labels.dtype, len(arrays) == 3)
    (order,) = rank(scores)
    kept = count = order  # stand-ins: the first tile reads neither
    for done, (places, mask_tile, sweep) in enumerate(tiles):
        if rule.max_output is None and done and done % _QUEUED_TILES == 0:
            mx.eval(kept)
        (mask,) = mask_tile(boxes, scores, labels, order, kept, count)
        if on_host:
            kept, count = _sweep_on_host(mask, order, kept, places)
        else:
            kept, count = sweep(mask, order, kept, count)
    if rule.max_output is None:
        return [kept, count]
    return [kept.reshape(*batch, rule.max_output), count.reshape(batch)]


def _plan_rank(shape: tuple[int, ...]) -> Launch:
    """From scores (..., N) to int32 (B, N) indices, falling, where B joins the leading axes.

    Ties keep their order, and NaN is last.
    """
    batch, total = math.prod(shape[:-1]), shape[-1]
    if batch * total * total > _COUNTED_PAIRS:
        return lambda scores: [mx.argsort(-scores.reshape(batch, total), axis=1).view(mx.int32)]
    per_group = MAX_THREADS // 32  # a SIMD group each
    return _RANK.plan(
        outputs=[((batch, total), mx.int32)],
        groups=(batch * ceil_div(total, per_group),),
        threads=(MAX_THREADS,),
        per_group=per_group,
        last_axis=len(shape) - 1,
    )


@planned
def _plan(
    rule: Rule, shape: tuple[int, ...], label_dtype: mx.Dtype, labelled: bool
) -> tuple[Launch, list[tuple[range, Launch, Launch]]]:
    """The launch that ranks, and each tile's candidates, mask and sweep."""
    batch, total = math.prod(shape[:-1]), min(shape[-1], rule.max_candidates)
    on_cpu, padded = backend_name() == "CPU", rule.max_output is not None
    per_group = _BLOCK if on_cpu else _PER_GROUP
    step = evenly(total, _CPU_TILE if on_cpu else _PADDED_TILE if padded else _TILE)
    tiles = []
    for start in range(0, total, step):
        size = min(step, total - start)
        words = 32 * _first_row(ceil_div(size, 32))
        common: dict[str, Any] = {"start": start, "size": size, "limit": rule.max_output or total}
        mask = _MASK.plan(
            outputs=[((batch, words), mx.uint32)],
            groups=(batch * ceil_div(size, per_group),),
            threads=(per_group, MAX_THREADS // per_group),
            Label=label_dtype,
            LABELLED=labelled,
            per_group=per_group,
            mask_words=words,
            filtered=rule.score_threshold is not None,
            score_threshold=rule.score_threshold or 0.0,
            iou_threshold=rule.iou_threshold,
            half_step=float(np.spacing(np.float32(rule.iou_threshold))) / 2,
            extra=rule.extra,
            **common,
        )
        # Only the last count is for the host to read.
        counts = batch if start + size == total else max(batch, FEWEST_ON_DEVICE)
        sweep = _SWEEP.plan(
            outputs=[
                ((batch * (rule.max_output or start + size),), mx.int32),
                ((counts,), mx.int32),
            ],
            groups=(batch,),
            threads=(_BLOCK,),
            padded=padded,
            **common,
        )
        tiles.append((range(start, start + size), mask, sweep))
    return _plan_rank(shape), tiles


def _first_row(strip: int) -> int:
    """The row of the mask at which the lists of 32 candidates start, as in `mv::column`."""
    return strip * (strip + 8)


def _sweep_on_host(
    mask: mx.array, order: mx.array, kept: mx.array, places: range
) -> list[mx.array]:
    """What nms_sweep.metal does, for one set of boxes and no limit."""
    mx.eval(mask)
    rows = np.asarray(mask).view(np.int32).reshape(-1, 32)
    keep, survivors = [0] * ceil_div(len(places), 32), []
    for strip in range(len(keep)):
        lists = rows[_first_row(strip) :, : len(places) - 32 * strip]
        for i, column in enumerate(lists[: 1 + 2 * max(int(lists[0].max()), 0)].T.tolist()):
            at = 2 * column[0]
            while at > 0 and not keep[column[at - 1]] & column[at]:
                at -= 2
            if at == 0:
                keep[strip] |= 1 << i
                survivors.append(places[32 * strip + i])
    indices = np.asarray(order)[0, survivors]
    if places.start:
        indices = np.concatenate([np.asarray(kept), indices])
    return [mx.array(indices), mx.array([indices.size], mx.int32)]
