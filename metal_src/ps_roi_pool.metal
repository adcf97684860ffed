// Position-sensitive RoIPool. Each thread averages the pixels of a bin, for V of its C channels.
// Groups: (RoIs × tiles, channel slabs). Threads: see mv::Lanes.
//
// @input    input  N images of H × W pixels with PH × PW × C values, in any order of those axes
// @input    rois   (K, 5)
// @output   out    (K, PH, PW, C), or channels first
// @template T, V, CHANNELS_FIRST
// @template STRIDED  false if a bin's channels are neighbours, in whole packs
// @int      H, W, C, PH, PW, tile_rows, tile_columns, slab
// @int      pixel_step, bin_step, channel_step  elements from one to the next in `input`
// @float    scale
// @float    stray  the result for a RoI that names no image
#include "long_sum.h"
#include "roi_cells.h"

constexpr int READS = V > 4 ? 4 : 8;  // in flight together
const mv::Layout<STRIDED> map = {W * pixel_step, pixel_step, STRIDED ? channel_step : 1};
const auto pooled = mv::layout<CHANNELS_FIRST>(PH, PW, C);
const mv::Lanes lane = mv::lanes<CHANNELS_FIRST>(thread_position_in_threadgroup, threads_per_threadgroup);
const mv::Tile tile = mv::tile(threadgroup_position_in_grid, PH, PW, C, tile_rows, tile_columns, slab);
const auto roi = rois + long(tile.roi) * 5;
const int n = mv::image_index(roi[0], input_shape[0]);
const mv::Grid grid = mv::sensitive_grid(roi, n >= 0, scale, PH, PW, H, W);
const auto image = input + long(max(n, 0)) * (H * W * PH * PW * C) + tile.channels.first * map.channel;
out += long(tile.roi) * (PH * PW * C) + tile.start(pooled);

#pragma unroll 1
for (int b = lane.pixel; b < tile.bins; b += lane.pixels) {
  const mv::Place bin = tile.place(b);
  const mv::Cell cell = grid.cell(tile, bin);
#pragma unroll 1
  for (int c = lane.channel * V; c < tile.channels.count; c += lane.channels * V) {
    mv::LongSum<V> mean = {mv::filled<V>(n == mv::NO_SUCH_IMAGE ? stray : 0.0f), mv::filled<V>(0.0f)};
    auto pixel = image + (map.at(0, cell.first, c) + cell.bin * bin_step);
    int left = cell.rows * cell.columns, x = 0;
#pragma unroll 1
    while (left > 0) {
#pragma unroll 1
      for (const int end = max(left - mv::PART_TERMS, 0); left > end; left -= READS) {
        mv::Pack<V> values[READS];
        for (int r = 0; r < READS; ++r) {
          values[r] = r < left ? map.load<V>(pixel, 0) : mv::filled<V>(0.0f);
          x = x + 1 < cell.columns ? x + 1 : 0;
          pixel += x ? map.column : map.row - (cell.columns - 1) * map.column;
        }
        for (int r = 0; r < READS; ++r) mv::accumulate(mean.part, cell.share, values[r]);
      }
      mean.carry();
    }
    pooled.store<T>(out, pooled.at(bin.row, bin.column, c), mean.total);
  }
}
