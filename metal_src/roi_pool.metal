// RoIPool. Each thread finds the maxima of V channels of a bin at a time, and where they are.
// Groups: (RoIs × tiles, channel slabs). Threads: see mv::Lanes.
//
// @input    input    (N, H, W, C), or channels first
// @input    rois     (K, 5)
// @output   out      (K, PH, PW, C), or channels first
// @output   winners  like `out`: each maximum's pixel, y·W + x, or −1
// @template T, Winner, V, CHANNELS_FIRST
// @int      PH, PW, tile_rows, tile_columns, slab
// @float    scale
#include "roi_cells.h"

constexpr int READS = V == 8 && !CHANNELS_FIRST ? 2 : 4;  // in flight together
threadgroup mv::Range cells[2][mv::TILE_BINS];

const int N = input_shape[0], C = input_shape[CHANNELS_FIRST ? 1 : 3];
const int H = input_shape[CHANNELS_FIRST ? 2 : 1], W = input_shape[CHANNELS_FIRST ? 3 : 2];
const auto map = mv::layout<CHANNELS_FIRST>(H, W, C);
const auto pooled = mv::layout<CHANNELS_FIRST>(PH, PW, C);
const mv::Lanes lane = mv::lanes<CHANNELS_FIRST>(thread_position_in_threadgroup, threads_per_threadgroup);
const mv::Tile tile = mv::tile(threadgroup_position_in_grid, PH, PW, C, tile_rows, tile_columns, slab);

// Find the pixels of each row and column of bins.
const auto roi = rois + long(tile.roi) * 5;
const int n = mv::image_index(roi[0], N);
for (int index = thread_index_in_threadgroup; index < tile.rows.count + tile.columns.count;
     index += lane.channels * lane.pixels) {
  const int side = index < tile.rows.count ? 0 : 1, i = side ? index - tile.rows.count : index;
  const mv::Cells along = mv::cells(roi[2 - side], roi[4 - side], scale, side ? PW : PH, n < 0 ? 0 : side ? W : H);
  cells[side][i] = along.pixels(i + (side ? tile.columns.first : tile.rows.first));
}
threadgroup_barrier(mem_flags::mem_threadgroup);

auto image = input + (long(max(n, 0)) * (H * W * C) + long(tile.channels.first + lane.channel * V) * map.channel);
const long result = long(tile.roi) * (PH * PW * C) + tile.start(pooled);
const int step = lane.channels * V;
for (int c = lane.channel * V; c < tile.channels.count; c += step, image += long(step) * map.channel) {
  for (int b = lane.pixel; b < tile.bins; b += lane.pixels) {
    const mv::Place bin = tile.place(b);
    const mv::Range ys = cells[0][bin.row], xs = cells[1][bin.column];
    const int pixels = ys.count * xs.count;

    // Walk the pixels backwards, so that one comparison keeps the first maximum and skips NaN.
    const int first = pixels ? ys.first * W + xs.first : 0;
    int at = pixels ? first + (ys.count - 1) * W + xs.count - 1 : 0, x = xs.count;
    mv::Pack<V> best = mv::filled<V>(-INFINITY);
    int where[V];
    for (int v = 0; v < V; ++v) where[v] = -1;
#pragma unroll 1
    for (int left = pixels; left > 0; left -= READS) {
      int places[READS];
      mv::Pack<V> values[READS];
      for (int r = 0; r < READS; ++r) {
        places[r] = at;
        values[r] = map.load<V>(image, at * map.column);
        at = max(at - (x > 1 ? 1 : W - xs.count + 1), first);  // repeats do no harm
        x = x > 1 ? x - 1 : xs.count;
      }
      for (int v = 0; v < V; ++v) {
        float most = best.item[v];
        int place = where[v];
        for (int r = 0; r < READS; ++r) {
          place = values[r].item[v] >= most ? places[r] : place;
          most = values[r].item[v] >= most ? values[r].item[v] : most;
        }
        best.item[v] = most;
        where[v] = place;
      }
    }

    const float blank = pixels || n == mv::NO_SUCH_IMAGE ? NAN : 0.0f;
    mv::Items<Winner, V> found;
    for (int v = 0; v < V; ++v) {
      const float most = best.item[v];
      best.item[v] = where[v] >= 0 ? most : blank;
      found.item[v] = Winner(where[v]);
    }
    const int target = pooled.at(bin.row, bin.column, c);
    pooled.store<T>(out + result, target, best);
    pooled.store_items(winners + result, target, found);
  }
}
