// Samples images at given positions: grid_sample, ms_deform_attn, and the columns of deform_conv2d.
// A threadgroup lists the taps of a tile of samples, then each thread sums them for V channels.
// Groups: see sampling.h. Threads: see mv::Lanes. Shapes: see sampling_ops.h.
//
// @input    input
// @input    positions  DIMS numbers for each sample
// @input    factors    one number for each sample, if `weighted`
// @input    settings
// @output   out        (N, rows, columns, C), or channels first; attention sums the columns
// @template T, V, KIND, DIMS, SIDE, CHANNELS_FIRST
// @template ACROSS     threads run across samples, not channels: for channels that are few or first
// @int      weighted, tile_rows, tile_columns
#include "sampling.h"

constexpr int TAPS = mv::sampling::Sample<DIMS, SIDE>::TAPS;
threadgroup int offsets[mv::sampling::TILE_TAPS];
threadgroup float weights[mv::sampling::TILE_TAPS];

const auto tile = mv::sampling::tile<KIND, DIMS, SIDE, CHANNELS_FIRST, ACROSS>(
    input_shape, positions_shape, settings, threadgroup_position_in_grid, threadgroups_per_grid,
    tile_rows, tile_columns);
const mv::Lanes lane = mv::lanes<ACROSS>(thread_position_in_threadgroup, threads_per_threadgroup);

// List the taps.
for (int i = thread_index_in_threadgroup; i < tile.count; i += lane.channels * lane.pixels) {
  const auto sample = tile.sample(positions, settings, i);
  sample.list(tile.factor(factors, weighted, sample.index), &offsets[tile.slot(i, 0)], &weights[tile.slot(i, 0)], tile.slot(0, 1));
}
threadgroup_barrier(mem_flags::mem_threadgroup);

// Sum them. A tap outside loads pixel 0 and drops it, so that no branch parts one load from the next.
const int run = KIND == mv::sampling::ATTENTION ? tile.columns : 1;
const int sums = KIND == mv::sampling::ATTENTION ? tile.rows : tile.count, packs = tile.channels / V;
const auto image = input + tile.image_base;
out += tile.result_base;
for (int y = thread_position_in_threadgroup.y; y < (ACROSS ? packs : sums); y += threads_per_threadgroup.y) {
  if (ACROSS) tile.template prefetch_pass<V>(image, offsets, y);
  for (int x = thread_position_in_threadgroup.x; x < (ACROSS ? sums : packs); x += threads_per_threadgroup.x) {
    const int first = (ACROSS ? x : y) * run, c = (ACROSS ? y : x) * V;
    mv::Pack<V> sum = mv::filled<V>(0.0f);
    int k = 0;
    do {  // in this form the other ops have no loop here at all
      if (x == 0) tile.template prefetch_after<V>(image, offsets, first + k);
#pragma unroll
      for (int t = 0; t < TAPS; ++t) {
        const int at = offsets[tile.slot(first + k, t)];
        const float weight = weights[tile.slot(first + k, t)];
        const auto pixel = tile.image.template load<V>(image, max(at, 0) + c * tile.image.channel);
        mv::sampling::accumulate_if(at >= 0, sum, weight, pixel);
      }
    } while (KIND == mv::sampling::ATTENTION && ++k < run);
    tile.result.template store<T>(out, tile.place(first) + c * tile.result.channel, sum);
  }
}
