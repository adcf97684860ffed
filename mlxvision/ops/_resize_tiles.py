"""Cuts a resize of rows and columns into tiles, and plans the launch of resize.metal."""

from typing import Any, NamedTuple

import mlx.core as mx

from .._runtime import Kernel, Launch, backend_name, ceil_div, vector_width
from ._resize_filters import Axis, axis_values
from ._sizes import ceil2, evenly, floor2

_RESIZE = Kernel("resize")

# A result with more taps than this would leave a tile too few results to keep its threads busy.
MOST_TAPS = 128

# A threadgroup's memory, in units of one float32 vector: 25 KB in all on a GPU.
_STAGE = 1024  # what lies between the two passes
_ROWS, _ROW_WEIGHTS = 16, 128
_COLUMNS, _COLUMN_WEIGHTS = 64, 256

# Packs of channels in a tile, where it cannot have them all.
_SLAB = 16
# The rows that a stage should hold if they are results, and at least if they are taps.
_RESULT_ROWS, _TAP_ROWS = 4, 8
# Rows are filtered together from this many taps for each step between them.
_OVERLAP = 1.4
# Small images share a tile, but leave a CPU's cores this many tiles, of at least these elements.
_FEWEST_STACKS, _STACK_ELEMENTS = 4, 2**15
# Threads in a group, at most. With more, each spends too large a share of its time setting up.
_THREADS = 128
# The same in Pillow's order, where fewer take 2.5 times as long to shrink an RGB frame.
_WIDTH_FIRST_THREADS = 192


class _Packs(NamedTuple):
    """How many elements a thread takes at once."""

    unit: int  # of float32: 4 on a GPU, 32 on a CPU
    run: int  # of a row, in the pass along the rows
    channels: int  # of a pixel, in the pass along the columns
    bundle: int  # packs that share their taps in that pass: `Bundle`, or about that on a CPU


class _Tile(NamedTuple):
    rows: int
    columns: int
    images: int  # that would fit, with all their rows
    staged_columns: int


def plan_tiles(
    images: int,
    rows: Axis,
    columns: Axis,
    channels: int,
    *,
    width_first: bool,
    **values: Any,
) -> Launch:
    """`values` are the launch's `outputs`, `T`, `ROUNDING` and `transposed`."""
    packs = _packs(channels, values["T"])
    # The pass along the rows has whole packs whatever the channels, so it takes the larger image,
    # unless the other pass can skip pixels that it would read.
    shrinks = rows.length > rows.results if rows.kind else columns.length > columns.results
    skips = columns.pace > columns.taps and channels >= 8
    rows_first = shrinks and not skips and not width_first

    slab = _slab(channels, *((columns.taps, _RESULT_ROWS) if rows_first else (rows.taps, 1)), packs)
    slabs = (channels - packs.channels) // slab + 1
    widest = max(min(slab, channels), channels - (slabs - 1) * slab)  # the last takes what is left
    if rows_first:
        tile = _rows_first(rows, columns, widest, packs)
    else:
        tile = _columns_first(rows, columns, widest, packs, skips and rows.pace > rows.taps)
    tile_images = 1
    if tile.rows == rows.results:
        largest = max(rows.length * columns.length, rows.results * columns.results) * channels
        share = max(ceil_div(images, _FEWEST_STACKS), _STACK_ELEMENTS // largest)
        tile_images = max(min(tile.images, images, share, (2**31 - 1) // largest), 1)

    row_tiles = ceil_div(rows.results, tile.rows)
    column_tiles = ceil_div(columns.results, tile.columns)
    most = _WIDTH_FIRST_THREADS if width_first else _THREADS
    threads, down_shift = _threads(tile, tile_images, widest, slabs == 1, packs, most)
    return _RESIZE.plan(
        groups=(ceil_div(images, tile_images) * row_tiles * column_tiles * slabs,),
        threads=threads,
        V=packs.channels,
        RUN=packs.run,
        ROWS_FIRST=rows_first,
        WHOLE=slabs == 1,
        STAGE=_STAGE * packs.unit,
        SPANS=(_ROWS + _COLUMNS) * packs.unit,
        WEIGHTS=(_ROW_WEIGHTS + _COLUMN_WEIGHTS) * packs.unit,
        N=images,
        C=channels,
        tile_images=tile_images,
        tile_rows=tile.rows,
        tile_columns=tile.columns,
        slab=slab,
        row_tiles=row_tiles,
        column_tiles=column_tiles,
        slabs=slabs,
        down_shift=down_shift,
        overlapping=tile.rows > 1 and rows.width > _OVERLAP * rows.pace,
        **axis_values(rows, columns),
        **values,
    )


def _packs(channels: int, dtype: mx.Dtype) -> _Packs:
    dtype = mx.float32 if dtype == mx.float32 else mx.float16  # 16 bytes would be too many sums
    unit, run = vector_width(32, mx.float32), vector_width(32, dtype)
    # A CPU's lone thread can let its packs overlap, so they need not divide the channels.
    overlaps = backend_name() == "CPU" and channels > 3
    width = min(floor2(channels) if overlaps else vector_width(channels, dtype), run)
    return _Packs(unit, run, width, 2 if width > 4 else 4)


def _slab(channels: int, taps: int, results: int, packs: _Packs) -> int:
    """Channels in a tile, so that its stage holds the `taps` of `results` four times over."""
    room = _STAGE * packs.unit // 4
    if channels % packs.run and channels * taps <= room:
        return channels  # only a row without gaps can be cut into whole packs
    if backend_name() == "CPU":  # which reads ahead only along long runs
        return max(floor2(room // taps), 4 * packs.unit)
    return max(min(floor2(room // (taps * results)), _SLAB * packs.run), 4 * packs.unit)


def _rows_first(rows: Axis, columns: Axis, slab: int, packs: _Packs) -> _Tile:
    """The stage holds rows of results, and the columns that are their taps."""
    stage = _STAGE * packs.unit
    padding = 2 * packs.run if slab % packs.run else 0  # up to whole packs, at both ends
    reach = floor2(max(stage // (_RESULT_ROWS * slab), 1))
    if reach < 2 * columns.taps:
        reach = stage // slab
    fitting = columns.within(reach - ceil_div(padding, slab))
    width = evenly(columns.results, min(fitting, _most_columns(columns, packs)))
    reach = columns.reach(width)
    lines = stage // (reach * slab + padding)
    if lines > packs.bundle:
        lines -= lines % packs.bundle
    height = min(lines, _most_rows(rows, packs))
    return _Tile(height, width, lines // rows.results, reach)


def _columns_first(rows: Axis, columns: Axis, slab: int, packs: _Packs, one_row: bool) -> _Tile:
    """The stage holds columns of results, and the rows that are their taps."""
    stage = _STAGE * packs.unit
    # A tall tile filters fewer rows twice. A GPU's small stage would leave it too narrow.
    footprints = 6 if backend_name() == "CPU" else 3
    reach = min(max(footprints * rows.taps, _TAP_ROWS), rows.length)
    # A power of two keeps packs aligned, and shares out evenly among threads.
    width = floor2(min(max(stage // (reach * slab), 1), _most_columns(columns, packs)))
    width = min(width, columns.results)
    lines = stage // (width * slab)
    height = (
        1 if one_row else evenly(rows.results, min(rows.within(lines), _most_rows(rows, packs)))
    )
    return _Tile(height, width, lines // rows.length, width)


def _threads(
    tile: _Tile, images: int, slab: int, whole: bool, packs: _Packs, most: int
) -> tuple[tuple[int, int, int], int]:
    """Threads along channels, columns and rows; and `down_shift`, which recuts the last two."""
    x = evenly(ceil_div(slab, packs.channels), 32)
    plane = floor2(most // x)
    z = min(max(plane // ceil2(tile.columns), 1), 64)
    covered = 4 * packs.unit * x if whole else 4 * packs.unit // packs.run * slab
    y = ceil2(ceil_div(tile.staged_columns * slab, covered))
    y = min(max(y, plane // ceil2(images * tile.rows)), plane)
    return (x, plane // z, z), y.bit_length() - 1


def _most_rows(rows: Axis, packs: _Packs) -> int:
    return min(rows.results, _ROWS * packs.unit, _ROW_WEIGHTS * packs.unit // rows.room)


def _most_columns(columns: Axis, packs: _Packs) -> int:
    return min(_COLUMNS * packs.unit, _COLUMN_WEIGHTS * packs.unit // columns.room)
