// The transpose of roi_align.metal without atomics, for maps of many channels. A threadgroup owns
// STACK patches of pixels, one above the other, and finds the RoIs that reach them. Each thread
// sums their bins for V channels of one patch, in registers. The CPU does not run this kernel.
// Groups: (N × stacks, channel slabs). Threads: (slab / V, STACK).
//
// @input    cotangent  (K, PH, PW, C), with at most TILE_BINS bins a side
// @input    rois       (K, 5)
// @output   gradient   (N, H, W, C)
// @template T, V, ROWS, COLUMNS, STACK
// @int      H, W, rule, ratio
// @float    scale
// @float    from_area, to_area  only RoIs with an area in [from_area, to_area) count
#include "roi_patch.h"

constexpr int BATCH = 16;  // RoIs at a time
constexpr int HEIGHT = STACK * ROWS;
threadgroup atomic_uint found[1];
threadgroup ushort nearby[mv::SEARCH];
threadgroup float row_weights[BATCH][mv::TILE_BINS][HEIGHT];  // [RoI][bin][pixel]
threadgroup float column_weights[BATCH][mv::TILE_BINS][COLUMNS];
threadgroup mv::Range users[BATCH][STACK + 1];  // the rows of bins on each patch, then the columns

const int K = cotangent_shape[0], PH = cotangent_shape[1], PW = cotangent_shape[2], C = cotangent_shape[3];
const int index = thread_index_in_threadgroup, threads = threads_per_threadgroup.x * STACK;
const int c = int(threadgroup_position_in_grid.y * threads_per_threadgroup.x + thread_position_in_threadgroup.x) * V;
const int own = thread_position_in_threadgroup.y;
const mv::Patch stack = mv::patch(threadgroup_position_in_grid.x, HEIGHT, COLUMNS, H, W);
const mv::Range rows = {stack.rows.first, HEIGHT}, columns = {stack.columns.first, COLUMNS};
const mv::Sampling how = {rule, ratio, scale};

mv::Sums<ROWS, COLUMNS, V> sums = {};
for (int search = 0; search < mv::ceil_div(K, mv::SEARCH); ++search) {
  const mv::Range range = mv::part(search, mv::SEARCH, K);
  const auto searched = rois + long(range.first) * 5;
  const int total = mv::find_near(nearby, found, searched, range.count, stack, H, W, scale, from_area, to_area, index, threads);

  for (int first = 0; first < total; first += BATCH) {
    // Spread the samples of each row and column of their bins over the stack.
    const int count = min(total - first, BATCH);
    for (int i = index; i < count * (PH + PW); i += threads) {
      const int b = i / (PH + PW), line = i - b * (PH + PW), side = line < PH ? 0 : 1, p = line - side * PH;
      const auto roi = searched + int(nearby[first + b]) * 5;
      mv::spread(mv::axis(how, roi[2 - side], roi[4 - side], side ? PW : PH, side ? W : H), p,
                 side ? columns : rows, side ? &column_weights[b][p][0] : &row_weights[b][p][0]);
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);
    for (int i = index; i < count * (STACK + 1); i += threads) {
      const int b = i / (STACK + 1), which = i % (STACK + 1);
      users[b][which] = which < STACK ? mv::users<ROWS>(&row_weights[b][0][which * ROWS], PH, HEIGHT)
                                      : mv::users<COLUMNS>(&column_weights[b][0][0], PW, COLUMNS);
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);

    for (int b = 0; b < (c < C ? count : 0); ++b) {
      const mv::Range ys = users[b][own], xs = users[b][STACK];
      const auto bins = cotangent + long(range.first + int(nearby[first + b])) * (PH * PW * C) + xs.first * C + c;
#pragma unroll 1
      for (int i = ys.first; i < ys.first + (xs.count ? ys.count : 0); ++i) {
        sums.add(bins + i * PW * C, C, xs.count, &row_weights[b][i][own * ROWS], &column_weights[b][xs.first][0]);
      }
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);
  }
}

gradient += long(stack.image) * (H * W * C);
for (int y = 0; y < ROWS; ++y) {
  for (int x = 0; x < COLUMNS; ++x) {
    if (c < C && own * ROWS + y < stack.rows.count && x < stack.columns.count) {
      mv::store<T>(gradient, ((rows.first + own * ROWS + y) * W + columns.first + x) * C + c, sums.pixels[y][x]);
    }
  }
}
