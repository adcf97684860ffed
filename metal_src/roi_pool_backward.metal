// The gradient of RoIPool. Each thread takes V channels of RUN bins, one below the other, and adds
// once for each stretch of them that one pixel has won.
// Groups: (RoIs × tiles, channel slabs). Threads: see mv::Lanes.
//
// @input    cotangent  (K, PH, PW, C), or channels first
// @input    rois       (K, 5)
// @input    winners    like `cotangent`: pixels y·W + x, or −1
// @atomic   gradient   (N, H, W, C) float32, or channels first
// @template V, RUN, CHANNELS_FIRST
// @int      N, H, W, tile_rows, tile_columns, slab
#include "roi.h"

const int C = cotangent_shape[CHANNELS_FIRST ? 1 : 3];
const int PH = cotangent_shape[CHANNELS_FIRST ? 2 : 1], PW = cotangent_shape[CHANNELS_FIRST ? 3 : 2];
const auto map = mv::layout<CHANNELS_FIRST>(H, W, C);
const auto pooled = mv::layout<CHANNELS_FIRST>(PH, PW, C);
const mv::Lanes lane = mv::lanes<CHANNELS_FIRST>(thread_position_in_threadgroup, threads_per_threadgroup);
const mv::Tile tile = mv::tile(threadgroup_position_in_grid, PH, PW, C, tile_rows, tile_columns, slab);
// Threads interleave their channels, so that neighbours with the same winner add to one run of memory.
const int apart = CHANNELS_FIRST ? 1 : lane.channels;

const long result = long(tile.roi) * (PH * PW * C) + tile.start(pooled);
gradient += long(max(mv::image_index(rois[long(tile.roi) * 5], N), 0)) * (H * W * C) + tile.channels.first * map.channel;
for (int b = lane.pixel; b < mv::ceil_div(tile.rows.count, RUN) * tile.columns.count; b += lane.pixels) {
  const mv::Place run = tile.place(b);
  for (int c = lane.channel * (CHANNELS_FIRST ? V : 1); c < tile.channels.count; c += lane.channels * V) {
    mv::Pack<V> values[RUN];
    int where[RUN][V];
#pragma unroll
    for (int r = 0; r < RUN; ++r) {
      const bool real = r == 0 || run.row * RUN + r < tile.rows.count;
      const int at = pooled.at(run.row * RUN + (real ? r : 0), run.column, c);
      values[r] = mv::load_every<V>(cotangent + result, at, apart * pooled.channel);
      for (int v = 0; v < V; ++v) where[r][v] = real ? winners[result + (at + v * apart * pooled.channel)] : -1;
    }
#pragma unroll
    for (int v = 0; v < V; ++v) {
      float sum = 0.0f;
#pragma unroll
      for (int r = 0; r < RUN; ++r) {
        sum = r > 0 && where[r][v] == where[max(r - 1, 0)][v] ? sum + values[r].item[v] : values[r].item[v];
        const bool ends = r == RUN - 1 || where[r][v] != where[min(r + 1, RUN - 1)][v];
        if (ends && where[r][v] >= 0) mv::atomic_add(gradient, map.at(0, where[r][v], c + v * apart), sum);
      }
    }
  }
}
