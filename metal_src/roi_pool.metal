// RoIPool. Each thread finds the maxima of V channels of a bin at a time, and where they are.
// Groups: (RoIs × tiles, channel slabs). Threads: see mv::Lanes.
//
// @input    input    (N, H, W, C), or channels first
// @input    rois     (K, 5)
// @output   out      (K, PH, PW, C), or channels first
// @output   winners  int32, like `out`: each maximum's pixel, y·W + x, or −1
// @template T, V, CHANNELS_FIRST
// @int      PH, PW, tile_rows, tile_columns, slab
// @float    scale
#include "roi_maxima.h"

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

auto image = input + (long(max(n, 0)) * (H * W * C) + (tile.channels.first + lane.channel * V) * map.channel);
const long result = long(tile.roi) * (PH * PW * C) + tile.start(pooled);
const int step = lane.channels * V;
for (int c = lane.channel * V; c < tile.channels.count; c += step, image += step * map.channel) {
  for (int b = lane.pixel; b < tile.bins; b += lane.pixels) {
    const mv::Place bin = tile.place(b);
    const mv::Range ys = cells[0][bin.row], xs = cells[1][bin.column];

    mv::Maxima<V> best = mv::no_maxima<V>();
    int left = xs.count, y = ys.first + ys.count - 1;
#pragma unroll 1
    while (left && y >= ys.first) {
      const int end = y * W + xs.first + left, reads = min(left, 4);
      if (reads == 4) best.template take<4>(map, image, end);
      if (reads == 3) best.template take<3>(map, image, end);
      if (reads == 2) best.template take<2>(map, image, end);
      if (reads == 1) best.template take<1>(map, image, end);
      y -= left == reads;
      left = left == reads ? xs.count : left - reads;
    }

    const float blank = (ys.count && xs.count) || n == mv::NO_SUCH_IMAGE ? NAN : 0.0f;
    mv::Pack<V> bits;  // the winners, to be stored as widely as the maxima
    for (int v = 0; v < V; ++v) {
      const float most = best.values.item[v];
      best.values.item[v] = best.places[v] >= 0 ? most : blank;
      bits.item[v] = as_type<float>(best.places[v]);
    }
    const int target = pooled.at(bin.row, bin.column, c);
    pooled.store<T>(out + result, target, best.values);
    pooled.store<float>((device float*)(winners + result), target, bits);
  }
}
