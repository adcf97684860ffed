// The transpose of unfold, as a gather. A threadgroup finds the windows that cover each row and
// column of its block, then each thread sums them for V channels of a pixel at a time.
// Groups and threads: see windows.h.
//
// @input    input  (N, L, kh·kw·C), or (N, C·kh·kw, L)
// @output   out    (N, H, W, C), or channels first
// @template T, V, CHANNELS_FIRST
// @template IN_CACHE  for a CPU: see fold_in_cache.h
// @int      H, W, kh, kw, dh, dw, ph, pw, sh, sw, block_depth, block_columns, block_rows
#include "fold_in_cache.h"

threadgroup mv::Cover covers[2][256];  // of the block's rows, and of its columns

const int taps = kh * kw, C = input_shape[CHANNELS_FIRST ? 1 : 2] / taps;
const mv::Slide down = {H, kh, dh, ph, sh}, across = {W, kw, dw, pw, sw};
const int OH = down.windows(), OW = across.windows();
const auto map = mv::layout<CHANNELS_FIRST>(H, W, C);
const auto from = mv::columns<CHANNELS_FIRST>(OH * OW, taps, C);
const uint3 lane = thread_position_in_threadgroup, lanes = threads_per_threadgroup;

int n = threadgroup_position_in_grid.x;
const mv::Extent depth = mv::next_extent(n, block_depth, C);
const mv::Extent columns = mv::next_extent(n, block_columns, W), rows = mv::next_extent(n, block_rows, H);
const auto source = input + long(n) * (OH * OW * taps * C);
out += long(n) * (H * W * C);

if (IN_CACHE) {
  if (!CHANNELS_FIRST) mv::fold::pixels(source, out, down, across, C, rows, columns, depth);
  for (int c = depth.first; CHANNELS_FIRST && c < depth.end(); ++c) {
    mv::fold::plane(source + c * from.channel, out + c * map.channel, down, across, rows, columns);
  }
  return;
}

for (int i = thread_index_in_threadgroup; i < rows.count + columns.count; i += lanes.x * lanes.y * lanes.z) {
  const bool is_row = i < rows.count;
  const int p = is_row ? i : i - rows.count;
  const mv::Cover found = mv::cover(is_row ? down : across, p + (is_row ? rows.first : columns.first),
                                    (is_row ? OW : 1) * from.row, (is_row ? kw : 1) * from.column);
  covers[is_row ? 0 : 1][p].first = found.first;
  covers[is_row ? 0 : 1][p].step = found.step;
  covers[is_row ? 0 : 1][p].count = found.count;
}
threadgroup_barrier(mem_flags::mem_threadgroup);

for (int k = lane.x * V; k < depth.count; k += lanes.x * V) {
  const int c = depth.first + k;
  for (int i = lane.z; i < rows.count; i += lanes.z) {
    const int top = covers[0][i].first + c * from.channel, row_step = covers[0][i].step, high = covers[0][i].count;
    for (int j = lane.y; j < columns.count; j += lanes.y) {
      const int corner = top + covers[1][j].first, step = covers[1][j].step, wide = covers[1][j].count;
      mv::Pack<V> sum = mv::filled<V>(0.0f);
      for (int a = 0; a < high; ++a) {
        const int row = corner + a * row_step;
        int b = 0;
        for (; b + 3 <= wide; b += 3) {  // three loads in flight: a row of the commonest window
          const mv::Pack<V> p = from.load<V>(source, row + b * step), q = from.load<V>(source, row + (b + 1) * step);
          const mv::Pack<V> r = from.load<V>(source, row + (b + 2) * step);
          for (int v = 0; v < V; ++v) sum.item[v] += p.item[v] + q.item[v] + r.item[v];
        }
        for (; b < wide; ++b) mv::accumulate(sum, 1.0f, from.load<V>(source, row + b * step));
      }
      map.store<T>(out, (rows.first + i) * map.row + (columns.first + j) * map.column + c * map.channel, sum);
    }
  }
}
