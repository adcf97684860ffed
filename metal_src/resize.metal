// Resizes the rows and columns of images, or applies the transpose of that. A threadgroup lists the
// taps of a tile, filters along one axis into threadgroup memory, and along the other out of it.
// Groups: (images × rows × columns × channels, in tiles). Threads: (channels, columns, rows).
//
// @input    input  (N, H, W, C), under any shape. Channels that come first count as images.
// @output   out    (N, OH, OW, C)
// @template T, ROUNDING
// @template V                      channels in a pack, for `across`
// @template RUN                    elements in a pack, for `down`
// @template ROWS_FIRST             `down` comes before `across`
// @template WHOLE                  a tile has every channel
// @template ALONE                  the group is a CPU's lone thread
// @template STAGE, SPANS, WEIGHTS  the sizes of threadgroup arrays
// @int      N, H, W, C, OH, OW, transposed
// @int      tile_images            more than 1 only if a tile has every row
// @int      tile_rows, tile_columns, slab, row_tiles, column_tiles, slabs
// @int      down_shift             `down` has 2 to this power of threads along the columns
// @int      overlapping            neighbouring rows share many of their taps
// @int      row_room, column_room  the most taps that a result has
// @int      row_kind, column_kind
// @float    row_step, row_residue, row_shift, row_radius
// @float    column_step, column_residue, column_shift, column_radius
#include "resize_alone.h"
#include "resize_line.h"

namespace rs = mv::resize;
threadgroup rs::Stage<STAGE> stages[1];
threadgroup rs::Span spans[SPANS];  // rows, then columns
threadgroup float weights[WEIGHTS];
threadgroup float* const stage = stages[0].item;
const threadgroup float* const staged = stage;

const uint tile = threadgroup_position_in_grid.x, place = WHOLE ? tile : tile / uint(slabs);
const uint band = place / uint(column_tiles), stack = band / uint(row_tiles);
const int channel = int(tile - place * slabs) * slab, channels = WHOLE || C - channel < slab + V ? C - channel : slab;
const int left = int(place - band * column_tiles) * tile_columns, columns = min(tile_columns, OW - left);
const int top = int(band - stack * row_tiles) * tile_rows, rows = min(tile_rows, OH - top);
const int image = int(stack) * tile_images, images = min(tile_images, N - image);
const rs::Lane x = {int(thread_position_in_threadgroup.x), int(threads_per_threadgroup.x)};
const rs::Lane y = {int(thread_position_in_threadgroup.y), int(threads_per_threadgroup.y)};
const rs::Lane z = {int(thread_position_in_threadgroup.z), int(threads_per_threadgroup.z)};
const int yz = y.index + z.index * y.count, plane = y.count * z.count;
const int lane = x.index + yz * x.count, lanes = x.count * plane;
const rs::Lane all = {lane, lanes};

constexpr bool PILLOW = ROUNDING >= rs::AS_PILLOW;
const rs::Edge<PILLOW> row_edge = {
    rs::filter<PILLOW>(row_kind, H, OH, transposed, row_step, row_residue, row_shift, row_radius), top, rows, row_room};
const rs::Edge<PILLOW> column_edge = {
    rs::filter<PILLOW>(column_kind, W, OW, transposed, column_step, column_residue, column_shift, column_radius),
    left, columns, column_room};
if (ALONE && V < 4 && V == C && H == 1 && OH == 1 && (column_kind == rs::NEAREST || column_kind == rs::LINEAR)) {
  const auto signals = input + long(image) * (W * C);
  out += long(image) * (OW * C);
  if (column_kind == rs::LINEAR) {
    rs::lines<T, V < 4 ? V : 1, ROUNDING, rs::LINEAR>(signals, W * C, out, OW * C, images, column_edge, transposed);
  } else {
    rs::lines<T, V < 4 ? V : 1, ROUNDING, rs::NEAREST>(signals, W * C, out, OW * C, images, column_edge, transposed);
  }
  return;
}
rs::list_taps<ALONE>(spans, weights, stage, row_edge, column_edge, transposed, all);
const int y0 = images > 1 ? 0 : spans[0].first, height = (images > 1 ? H : spans[rows - 1].end) - y0;
const int x0 = spans[rows].first, width = spans[rows + columns - 1].end - x0;

const rs::Taps row_taps = {spans, weights, rows, row_room, y0};
const rs::Taps column_taps = {spans + rows, weights + rows * row_room, columns, column_room, x0};
const rs::Strides from = {H * W * C, W * C, C}, to = {OH * OW * C, OW * C, C};
const auto source = input + (long(image) * from.image + (min(y0, H - 1) * from.row + min(x0, W - 1) * C + channel));
const auto target = out + (long(image) * to.image + (top * to.row + left * C + channel));
const rs::Lane down_y = {yz & ((1 << down_shift) - 1), 1 << down_shift};
const rs::Lane down_z = {yz >> down_shift, plane >> down_shift};
// `down` takes packs where they are aligned. An aligned row of the input grows to whole packs at both ends.
const bool aligned = !ALONE && (!WHOLE ? C : ROWS_FIRST ? W * C : (OW * C) | (tile_columns * C)) % RUN == 0;
const int skew = ROWS_FIRST && WHOLE && aligned && width ? x0 * C % RUN : 0;
const int pitch = !ROWS_FIRST ? columns * channels : aligned ? mv::ceil_div(skew + width * channels, RUN) * RUN : width * channels;
const rs::Strides held = {(ROWS_FIRST ? rows : height) * pitch, pitch, channels};
constexpr int BETWEEN = PILLOW ? rs::BETWEEN_PASSES : rs::UNROUNDED;

if (ALONE && ROWS_FIRST) {
  rs::down_alone<float, RUN, rs::UNROUNDED, WHOLE>(source, from, stage, held, row_taps, images, pitch, channels);
  rs::across_alone<T, V, ROUNDING>(staged, held, target, to, column_taps, images * rows, channels);
} else if (ALONE) {
  if (PILLOW && V <= 4 && V == C) {
    rs::across_pixels<V <= 4 ? V : 1, BETWEEN>(source, from.row, stage, column_taps, images * height);
  } else {
    rs::across_alone<float, V, BETWEEN>(source, from, stage, held, column_taps, images * height, channels);
  }
  rs::down_alone<T, RUN, ROUNDING, WHOLE>(staged, held, target, to, row_taps, images, pitch, channels);
} else if (ROWS_FIRST) {
  if (overlapping && aligned) {
    rs::down_together<RUN, WHOLE>(source - skew, from, stage, held, row_taps, images, pitch, channels, all);
  } else if (overlapping) {
    rs::down_together<1, WHOLE>(source, from, stage, held, row_taps, images, pitch, channels, all);
  } else if (aligned) {
    rs::down<float, RUN, rs::UNROUNDED, WHOLE>(source - skew, from, stage, held, row_taps, images, pitch, channels, x, down_y, down_z);
  } else {
    rs::down<float, 1, rs::UNROUNDED, WHOLE>(source, from, stage, held, row_taps, images, pitch, channels, x, down_y, down_z);
  }
  threadgroup_barrier(mem_flags::mem_threadgroup);
  rs::across<T, V, ROUNDING>(staged + skew, held, target, to, column_taps, images * rows, channels, x, y, z);
} else {
  rs::across<float, V, BETWEEN>(source, from, stage, held, column_taps, images * height, channels, x, y, z);
  threadgroup_barrier(mem_flags::mem_threadgroup);
  if (aligned) {
    rs::down<T, RUN, ROUNDING, WHOLE>(staged, held, target, to, row_taps, images, pitch, channels, x, down_y, down_z);
  } else {
    rs::down<T, 1, ROUNDING, WHOLE>(staged, held, target, to, row_taps, images, pitch, channels, x, down_y, down_z);
  }
}
