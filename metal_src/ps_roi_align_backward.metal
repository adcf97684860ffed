// The transpose of ps_roi_align.metal. No two bins share a channel, so there is nothing to sum
// first: each thread adds V channels of a bin to each of its taps that has any weight.
// Groups: (RoIs × tiles, channel slabs). Threads: see mv::Lanes.
//
// @input    cotangent  (K, PH, PW, C), or channels first
// @input    rois       (K, 5)
// @atomic   gradient   float32, laid out as the input of ps_roi_align.metal
// @template V, CHANNELS_FIRST
// @int      N, H, W, C, PH, PW, rule, ratio, tile_rows, tile_columns, slab
// @int      pixel_step, bin_step, channel_step
// @float    scale
#include "roi_taps.h"

threadgroup mv::TapList lists[2];

const auto pooled = mv::layout<CHANNELS_FIRST>(PH, PW, C);
const mv::Lanes lane = mv::lanes<CHANNELS_FIRST>(thread_position_in_threadgroup, threads_per_threadgroup);
const mv::Tile tile = mv::tile(threadgroup_position_in_grid, PH, PW, C, tile_rows, tile_columns, slab);
// Threads interleave their channels, so that each atomic add of a SIMD group is one run of memory.
const int apart = CHANNELS_FIRST ? 1 : lane.channels, first_channel = lane.channel * (CHANNELS_FIRST ? V : 1);

const auto roi = rois + long(tile.roi) * 5;
const int n = mv::image_index(roi[0], N);
const mv::Sampling how = {rule, ratio, scale};
const mv::Side rows = {PH, H, PW * bin_step, W * pixel_step}, columns = {PW, W, bin_step, pixel_step};
mv::list_tile(lists, how, roi, n >= 0, rows, columns, tile, lane, thread_index_in_threadgroup);
threadgroup_barrier(mem_flags::mem_threadgroup);

const auto bins = cotangent + long(tile.roi) * (PH * PW * C) + tile.start(pooled);
gradient += long(max(n, 0)) * (H * W * PH * PW * C) + tile.channels.first * channel_step;
for (int b = lane.pixel; b < tile.bins; b += lane.pixels) {
  const mv::Place bin = tile.place(b);
  for (int c = first_channel; c < tile.channels.count; c += lane.channels * V) {
    const mv::Pack<V> values = mv::load_every<V>(bins, pooled.at(bin.row, bin.column, c), apart * pooled.channel);
    for (int i = 0; i < lists[0].counts[bin.row]; ++i) {
      const mv::Tap row = mv::tap(lists[0], bin.row, i);
      if (row.at < 0 || row.weight == 0.0f) continue;
      for (int j = 0; j < lists[1].counts[bin.column]; ++j) {
        const mv::Tap column = mv::tap(lists[1], bin.column, j);
        if (column.at < 0 || column.weight == 0.0f) continue;
        mv::Pack<V> share = mv::filled<V>(0.0f);
        mv::accumulate(share, row.weight * column.weight, values);
        mv::atomic_add_every(gradient, row.at + column.at + c * channel_step, apart * channel_step, share);
      }
    }
  }
}
