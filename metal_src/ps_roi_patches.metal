// The transpose of ps_roi_align.metal or ps_roi_pool.metal without atomics, for channels last.
// A threadgroup owns a patch of pixels, and finds the RoIs that reach it. Each thread sums V channels
// of one bin over those RoIs, in registers. The CPU does not run this kernel.
// Groups: (N × patches, slabs). Threads: (a slab of the C / V × PH × PW packs of a pixel).
//
// @input    cotangent  (K, PH, PW, C), with at most TILE_BINS bins a side
// @input    rois       (K, 5)
// @output   gradient   (N, H, W, C × PH × PW)
// @template T, V, ROWS, COLUMNS
// @template CELLS      whole pixels, as ps_roi_pool has them
// @int      H, W, rule, ratio
// @float    scale
#include "roi_cells.h"
#include "roi_patch.h"

constexpr int BATCH = 32;  // RoIs at a time, which have a bit each
threadgroup atomic_uint found[1];
threadgroup ushort nearby[mv::SEARCH];
threadgroup float row_weights[BATCH][mv::TILE_BINS][ROWS];  // [RoI][bin][pixel]
threadgroup float column_weights[BATCH][mv::TILE_BINS][COLUMNS];
threadgroup atomic_uint users[2 * mv::TILE_BINS];  // for each row and column of bins, the RoIs with any weight

const int K = cotangent_shape[0], PH = cotangent_shape[1], PW = cotangent_shape[2], C = cotangent_shape[3];
const int index = thread_position_in_threadgroup.x, threads = threads_per_threadgroup.x;
const uint pack = threadgroup_position_in_grid.y * threads_per_threadgroup.x + thread_position_in_threadgroup.x;
const int c = int(pack / uint(PH * PW)) * V, bin = int(pack % uint(PH * PW));
const mv::Place own = mv::place(bin, PW, mv::reciprocal(PW));
const mv::Patch patch = mv::patch(threadgroup_position_in_grid.x, ROWS, COLUMNS, H, W);
const mv::Range rows = {patch.rows.first, ROWS}, columns = {patch.columns.first, COLUMNS};
const mv::Sampling how = {rule, ratio, scale};
const int per_line = mv::reciprocal(PH + PW);

mv::Sums<ROWS, COLUMNS, V> sums = {};
for (int search = 0; search < mv::ceil_div(K, mv::SEARCH); ++search) {
  const mv::Range range = mv::part(search, mv::SEARCH, K);
  const auto searched = rois + long(range.first) * 5;
  const int total = mv::find_near(nearby, found, searched, range.count, patch, H, W, scale, -INFINITY, INFINITY, index, threads);

  for (int first = 0; first < total; first += BATCH) {
    // Spread each row and column of their bins over the patch.
    for (int line = index; line < PH + PW; line += threads) atomic_store_explicit(&users[line], 0u, memory_order_relaxed);
    threadgroup_barrier(mem_flags::mem_threadgroup);
    for (int i = index; i < min(total - first, BATCH) * (PH + PW); i += threads) {
      const mv::Place item = mv::place(i, PH + PW, per_line);
      const int b = item.row, side = item.column < PH ? 0 : 1, p = item.column - side * PH;
      const int bins = side ? PW : PH, size = side ? W : H;
      const auto roi = searched + int(nearby[first + b]) * 5;
      const mv::Range pixels = side ? columns : rows;
      threadgroup float* const weights = side ? &column_weights[b][p][0] : &row_weights[b][p][0];
      const bool used = CELLS ? mv::spread(mv::sensitive_cells(roi[2 - side], roi[4 - side], scale, bins, size), p, pixels, weights)
                              : mv::spread(mv::axis(how, roi[2 - side], roi[4 - side], bins, size), p, pixels, weights);
      if (used) atomic_fetch_xor_explicit(&users[item.column], 1u << b, memory_order_relaxed);
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);

    uint left = atomic_load_explicit(&users[own.row], memory_order_relaxed) &
                atomic_load_explicit(&users[PH + own.column], memory_order_relaxed);
#pragma unroll 1
    for (; left && c < C; left &= left - 1u) {
      const int b = popcount((left - 1u) & ~left);
      const auto values = cotangent + long(range.first + int(nearby[first + b])) * (PH * PW * C) + (bin * C + c);
      sums.add(values, 0, 1, &row_weights[b][own.row][0], &column_weights[b][own.column][0]);
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);
  }
}

const int depth = PH * PW * C;
gradient += long(patch.image) * (H * W * depth);
for (int y = 0; y < ROWS; ++y) {
  for (int x = 0; x < COLUMNS; ++x) {
    if (c < C && y < patch.rows.count && x < patch.columns.count) {
      const int pixel = (rows.first + y) * W + columns.first + x;
      mv::store_every<T>(gradient, pixel * depth + c * (PH * PW) + bin, PH * PW, sums.pixels[y][x]);
    }
  }
}
