"""Gives kernel launches their rules for `grad`, `jvp` and `vmap`."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import mlx.core as mx

from .tracing import is_traced

# An array, or a list of arrays.
type Tree = Any


def custom_op(
    name: str,
    forward: Callable[..., Tree],
    *,
    vjp: Callable[[Sequence[mx.array], Tree, Tree], Sequence[mx.array | None]] | None = None,
    jvp: Callable[[Sequence[mx.array], Sequence[mx.array | None]], Tree] | None = None,
    vmap: Callable[[Sequence[mx.array], Sequence[bool]], Tree | None] | None = None,
    variables: int | None = None,
) -> Callable[..., Tree]:
    """Wrap `forward(*arrays)`, which returns an array or a list, in `mx.custom_function`.

    Pass every array positionally and close over everything else. Rules run on the stream of the
    call, and must launch kernels through an op of their own, so that transforms compose. Making
    an op costs as much as calling it, so keep it: see `planned`. Outside all transforms, a call is
    just `forward`.

    Args:
        name: the public op, for error messages.
        vjp: `(arrays, cotangents, outputs)` to a gradient for each array, `None` for zero.
        jvp: `(arrays, tangents)` to the outputs' tangents. An absent tangent is `None`.
            Asking for a derivative that has no rule is an error.
        vmap: `(arrays, mapped)` to the outputs. Arrays for which `mapped` is true, and all
            outputs, have the mapped axis first. Without a rule, or where it returns `None`,
            the op runs once for each item.
        variables: if given, the arrays after this many are constants, as by `mx.stop_gradient`.
    """

    def with_rules(stream: mx.Stream) -> Callable[..., Tree]:
        function = mx.custom_function(forward)

        @function.vjp
        def _(primals: Any, cotangents: Tree, outputs: Tree) -> Tree:
            if variables == 0:  # a graph that mx.compile replays has lost its stops
                return [*map(mx.zeros_like, _listed(primals))]
            if vjp is None:
                raise NotImplementedError(f"{name}: this reverse-mode derivative is not provided")
            arrays = _listed(primals)
            with mx.stream(stream):
                pairs = zip(arrays, vjp(arrays, cotangents, outputs), strict=True)
                # MLX would drop a None, and shift the gradients after it.
                return [mx.zeros_like(x) if grad is None else grad for x, grad in pairs]

        @function.jvp
        def _(primals: Any, tangents: Any) -> Tree:
            if variables == 0:
                return _map(mx.zeros_like, forward(*_listed(primals)))
            if jvp is None:
                raise NotImplementedError(f"{name}: this forward-mode derivative is not provided")
            with mx.stream(stream):
                return jvp(_listed(primals), _listed(tangents))

        @function.vmap
        def _(inputs: Any, axes: Any) -> tuple[Tree, Tree]:
            with mx.stream(stream):
                pairs = list(zip(_listed(inputs), _listed(axes), strict=True))
                moved = [x if axis is None else mx.moveaxis(x, axis, 0) for x, axis in pairs]
                mapped = [axis is not None for _, axis in pairs]
                filled = any(mapped) and _mapped_size(moved, mapped)
                outputs = vmap(moved, mapped) if vmap and filled else None
                if outputs is None:
                    # Not `call`: a closure that holds itself lives until a GC pass.
                    op = custom_op(name, forward, vjp=vjp, jvp=jvp, vmap=vmap, variables=variables)
                    if not any(mapped):
                        outputs = op(*moved)
                        return outputs, _map(lambda _: None, outputs)
                    outputs = _each_item(op, moved, mapped)
                return outputs, _map(lambda _: 0, outputs)

        return function

    latest: tuple[mx.Stream, Callable[..., Tree]] | None = None

    def call(*arrays: mx.array) -> Tree:
        nonlocal latest
        if not is_traced():
            result = forward(*arrays)
            # `+=` on the input itself would change the caller's array.
            return mx.array(result) if arrays and result is arrays[0] else result
        if variables is not None and variables < len(arrays):
            arrays = (*arrays[:variables], *map(mx.stop_gradient, arrays[variables:]))
        stream, known = mx.default_stream(mx.default_device()), latest
        if known is None or known[0] != stream:
            known = latest = stream, with_rules(stream)
        return known[1](*arrays)

    return call


def _listed(arguments: Any) -> Any:
    return arguments if type(arguments) is tuple else (arguments,)  # MLX unwraps a lone argument


def merge_batch(array: mx.array) -> mx.array:
    """(B, N, ...) to (B·N, ...)."""
    return mx.flatten(array, 0, 1)


def vmap_over_batch(
    op: Callable[..., Tree], arrays: Sequence[mx.array], mapped: Sequence[bool]
) -> Tree:
    """The `vmap` rule of an op whose inputs and outputs all start with a batch axis."""
    size = _mapped_size(arrays, mapped)
    outputs = op(*map(merge_batch, broadcast_mapped(arrays, mapped)))
    return _split_batch(outputs, size)


def linear_op(
    name: str,
    forward: Callable[..., Tree],
    transpose: Callable[..., Tree],
    *,
    primal: Callable[..., Tree] | None = None,
    merge: Callable[..., Sequence[mx.array]] | None = None,
    parts: int = 0,
) -> Callable[..., Tree]:
    """Make `op(x, *constants)`, linear in `x`, with derivatives of every order.

    The first axes of `x` and of the result are batch axes. The constants get no gradient.

    Args:
        name: the public op, for error messages.
        forward: `(x, *constants)` to `y`.
        transpose: `(y, shape, *constants)` to an array of `shape`, the shape of `x` (for a list,
            a tuple of shapes).
        primal: stands in for `forward` everywhere but in derivatives.
        merge: for `vmap`. From `(N, *constants)`, each constant with a new first axis of B items,
            to the constants for the B·N rows of those items together. The default is `merge_batch`.
        parts: if `x` is a list, its length. The op then takes its items one by one.
    """
    linear = _Linear(name, forward, transpose, primal or forward, merge, parts)
    return _make_op(linear, True, None)


@dataclass(eq=False)
class _Linear:
    name: str
    forward: Callable[..., Tree]
    transpose: Callable[..., Tree]
    primal: Callable[..., Tree]
    merge: Callable[..., Sequence[mx.array]] | None
    parts: int


def _make_op(linear: _Linear, is_primal: bool, shape: Any) -> Callable[..., Tree]:
    """The op or, given the `shape` (or shapes) that the op takes, its transpose."""
    is_list = bool(linear.parts) and shape is None
    count = linear.parts if is_list else 1  # of the arrays that are not constants
    forward = linear.primal if is_primal else linear.forward

    def of_list(*arrays: mx.array) -> Tree:
        return forward(list(arrays[:count]), *arrays[count:])

    def transposed(y: mx.array, *constants: mx.array) -> Tree:
        return linear.transpose(y, shape, *constants)

    def vjp(arrays: Sequence[mx.array], cotangent: Tree, _: Tree) -> list[mx.array | None]:
        given = tuple([x.shape for x in arrays[:count]]) if is_list else arrays[0].shape
        constants = arrays[count:]
        op = _related_op(linear, False, None if shape else given)
        return _leaves(op(*_leaves(cotangent), *constants)) + [None] * len(constants)

    def jvp(arrays: Sequence[mx.array], tangents: Sequence[mx.array | None]) -> Tree:
        pairs = zip(arrays[:count], tangents, strict=False)
        moves = [mx.zeros_like(x) if tangent is None else tangent for x, tangent in pairs]
        return _related_op(linear, False, shape)(*moves, *arrays[count:])

    def vmap(arrays: Sequence[mx.array], mapped: Sequence[bool]) -> Tree | None:
        if not all(mapped[:count]):
            return None  # one launch an item costs less than a copy of `x` for each
        size, constants = len(arrays[0]), broadcast_mapped(arrays, mapped)[count:]
        rows = _batch_size(shape) if shape else arrays[0].shape[1]
        merged = linear.merge(rows, *constants) if linear.merge else map(merge_batch, constants)
        op = _related_op(linear, is_primal, shape and _with_batch_size(shape, size * rows))
        return _split_batch(op(*map(merge_batch, arrays[:count]), *merged), size)

    run = transposed if shape else of_list if is_list else forward
    variables = count if is_primal else None  # the others get constants that are stopped already
    return custom_op(linear.name, run, vjp=vjp, jvp=jvp, vmap=vmap, variables=variables)


# Not on the `_Linear`: that would be a cycle, and collecting those takes longer than making them.
_related_op = functools.lru_cache(maxsize=256)(_make_op)


def _batch_size(shape: Any) -> int:
    return _batch_size(shape[0]) if isinstance(shape, tuple) else shape


def _with_batch_size(shape: Any, size: int) -> Any:
    if isinstance(shape[0], tuple):
        return tuple([_with_batch_size(item, size) for item in shape])
    return (size, *shape[1:])


def _leaves(tree: Any) -> list[Any]:
    return tree if isinstance(tree, list) else [tree]


def _map(function: Callable[[Any], Any], tree: Any) -> Any:
    return [*map(function, tree)] if isinstance(tree, list) else function(tree)


def _split_batch(outputs: Tree, size: int) -> Tree:
    return _map(lambda y: y.reshape(size, y.shape[0] // size, *y.shape[1:]), outputs)


def _mapped_size(arrays: Sequence[mx.array], mapped: Sequence[bool]) -> int:
    return arrays[mapped.index(True)].shape[0]


def broadcast_mapped(arrays: Sequence[mx.array], mapped: Sequence[bool]) -> list[mx.array]:
    """For a `vmap` rule: every array with the mapped axis."""
    size = _mapped_size(arrays, mapped)
    pairs = zip(arrays, mapped, strict=True)
    return [x if is_mapped else mx.broadcast_to(x, (size, *x.shape)) for x, is_mapped in pairs]


def _each_item(op: Callable[..., Tree], arrays: Sequence[mx.array], mapped: Sequence[bool]) -> Tree:
    pairs = list(zip(arrays, mapped, strict=True))
    items = range(_mapped_size(arrays, mapped))
    if not items:  # an item of zeros gives the shapes, and is never computed
        blank = op(*[mx.zeros(x.shape[1:], x.dtype) if is_mapped else x for x, is_mapped in pairs])
        return _map(lambda y: mx.zeros((0, *y.shape), y.dtype), blank)
    results = [op(*[x[i] if is_mapped else x for x, is_mapped in pairs]) for i in items]
    if isinstance(results[0], list):
        return [mx.stack(list(parts)) for parts in zip(*results, strict=True)]
    return mx.stack(results)
