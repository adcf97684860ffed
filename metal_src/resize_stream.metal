// resize.metal for tall filters over wide rows of few channels. A threadgroup reads a strip of rows once,
// from the top down. Each thread keeps V elements of the SLOTS results that a row adds to. When a row of
// results is complete, it is staged and filtered along the columns.
// Groups: (images × bands × strips). Threads: (LANES), so this is not for the CPU.
//
// @input    input  (N, H, W, C), under any shape. Channels that come first count as images.
// @output   out    (N, OH, OW, C)
// @template T, ROUNDING, SLOTS
// @template LANES, V        a strip has at most LANES·V elements of a row
// @template SPANS, WEIGHTS  the sizes of threadgroup arrays
// @template STEPS           the most rows that a band reads. It has fewer than 128 results.
// @int      H, W, C, OH, OW, transposed, tile_rows, tile_columns, row_tiles, column_tiles
// @int      row_room, column_room  the most taps that a result has
// @int      row_kind, column_kind
// @float    row_step, row_shift, row_radius, column_step, column_shift, column_radius
#include "ranges.h"
#include "resize_list.h"
#include "resize_window.h"

namespace rs = mv::resize;
constexpr int AHEAD = 3;  // rows in flight together
threadgroup float stage[2 * LANES * V];  // two rows, which take turns
threadgroup rs::Span spans[SPANS];
threadgroup float weights[WEIGHTS];
threadgroup rs::Step<SLOTS> steps[STEPS + 1];

const uint tile = threadgroup_position_in_grid.x, band = tile / uint(column_tiles), image = band / uint(row_tiles);
const int left = int(tile - band * column_tiles) * tile_columns, columns = min(tile_columns, OW - left);
const int top = int(band - image * row_tiles) * tile_rows, rows = min(tile_rows, OH - top);
const int lane = thread_position_in_threadgroup.x;

const rs::Edge<false> row_edge = {rs::filter<false>(row_kind, H, OH, transposed, row_step, 0.0f, row_shift, row_radius),
                                  top, rows, row_room};
const rs::Edge<false> column_edge = {
    rs::filter<false>(column_kind, W, OW, transposed, column_step, 0.0f, column_shift, column_radius), left, columns, column_room};
const rs::Lane all = {lane, LANES};
rs::list_taps<false>(spans, weights, stage, row_edge, column_edge, transposed, all);

const int y0 = spans[0].first, height = spans[rows - 1].end - y0;
const int x0 = spans[rows].first, length = (spans[rows + columns - 1].end - x0) * C;

// Turn the lists of the rows around. One more step, past the last row, completes every result.
for (int y = lane; y <= height; y += LANES) {
  int result = 0, count = 0;
  for (int bit = 64; bit; bit /= 2) result += result + bit <= rows && spans[result + bit - 1].end <= y0 + y ? bit : 0;
  for (int s = 0; s < SLOTS; ++s) {
    const int k = result + s < rows ? y0 + y - spans[result + s].first : -1;
    steps[y].weights[s] = k < 0 ? 0.0f : weights[(result + s) * row_room + k];
    count += k >= 0;
  }
  steps[y].result = result;
  steps[y].count = count;
}
threadgroup_barrier(mem_flags::mem_threadgroup);

const int inverse = mv::reciprocal(C);
auto source = input + (long(image) * (H * W * C) + (min(y0, H - 1) * W + min(x0, W - 1)) * C + lane);
auto target = out + (long(image) * (OH * OW * C) + (top * OW + left) * C);
rs::Window<SLOTS, V> window = {};  // the results from `row` on
T ahead[AHEAD][V];
for (int i = 0; i < AHEAD * V; ++i) ahead[i / V][i % V] = T(0);
int row = 0;

// Each turn reads the rows of the next. They are converted only then, so that nothing waits for them.
#pragma unroll 1
for (int turn = -AHEAD; turn <= height; turn += AHEAD) {
  mv::Pack<V> lines[AHEAD];
#pragma unroll
  for (int i = 0; i < AHEAD * V; ++i) lines[i / V].item[i % V] = float(ahead[i / V][i % V]);
#pragma unroll
  for (int a = 0; a < AHEAD; ++a) {
    const int y = turn + AHEAD + a;
#pragma unroll
    for (int v = 0; v < V; ++v) {
      if ((y < height) & (lane + v * LANES < length)) ahead[a][v] = source[v * LANES];
    }
    source += y + 1 < height ? W * C : 0;
  }
  if (turn < 0) continue;

#pragma unroll
  for (int a = 0; a < AHEAD; ++a) {
    const rs::Step<SLOTS> step = steps[min(turn + a, height)];
#pragma unroll 1
    for (; row < step.result; ++row, target += OW * C) {
      threadgroup float* const line = stage + (row & 1) * (LANES * V);
      mv::store_every<float>(line, lane, LANES, window.lines[0]);
      window.push(mv::filled<V>(0.0f));
      threadgroup_barrier(mem_flags::mem_threadgroup);
#pragma unroll 1
      for (int i = lane; i < columns * C; i += LANES) {
        const mv::Place at = mv::place(i, C, inverse);
        const rs::Span span = spans[rows + at.row];
        const threadgroup float* tap = line + ((span.first - x0) * C + at.column);
        const threadgroup float* const listed = weights + (rows * row_room + at.row * column_room);
        mv::Pack<1> sum = mv::filled<1>(0.0f);
#pragma unroll 4
        for (int k = 0; k < span.end - span.first; ++k, tap += C) sum.item[0] = fma(listed[k], *tap, sum.item[0]);
        mv::store<T>(target, i, rs::rounded<ROUNDING>(sum));
      }
    }
#pragma unroll
    for (int s = 0; s < SLOTS; ++s) {
      if (s < step.count) mv::accumulate(window.lines[s], step.weights[s], lines[a]);
    }
  }
}
