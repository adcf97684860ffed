// The gradients of sample.metal for its positions and factors. For each sample of a tile, a
// threadgroup takes the dot product of each tap's pixel with the cotangent, and weighs those.
// Groups: see sampling.h. Shapes: see sampling_ops.h. Threads: see mv::Lanes. They are whole SIMD
// groups; the lanes of a sample are a power of two, at most 32, and 1 if ACROSS.
//
// @input    input
// @input    positions
// @input    factors
// @input    settings
// @input    cotangent          as `out` of sample.metal
// @output   position_gradient  float32
// @output   factor_gradient    float32, if `weighted`
// @template V, KIND, DIMS, SIDE, CHANNELS_FIRST, ACROSS
// @template ALONE              the group is a CPU's lone thread
// @int      weighted, tile_rows, tile_columns
#include "sampling.h"

constexpr int TAPS = mv::sampling::Sample<DIMS, SIDE>::TAPS;
threadgroup int offsets[mv::sampling::TILE_TAPS];
threadgroup float dots[mv::sampling::TILE_TAPS];

const auto tile = mv::sampling::tile<KIND, DIMS, SIDE, CHANNELS_FIRST, ACROSS>(
    input_shape, positions_shape, settings, threadgroup_position_in_grid, threadgroups_per_grid,
    tile_rows, tile_columns);
const mv::Lanes lane = mv::lanes<ACROSS>(thread_position_in_threadgroup, threads_per_threadgroup);
const int threads = lane.channels * lane.pixels;
const auto image = input + tile.image_base;
cotangent += tile.result_base;
position_gradient += tile.first_sample * DIMS;
const int packs = tile.channels / V;

// A GPU thread that has a sample to itself needs no list. Only grids come ACROSS, and have no factors.
if (ACROSS && !ALONE) {
  for (int i = thread_index_in_threadgroup; i < tile.count; i += threads) {
    const auto sample = tile.sample(positions, settings, i);
    int pixels[TAPS];
#pragma unroll
    for (int t = 0; t < TAPS; ++t) pixels[t] = sample.offset(t);
    const mv::Pack<TAPS> sums = tile.template dots<V>(image, cotangent, i, pixels, 0, packs, 1);
    sample.write_slopes(position_gradient, sums, 1.0f);
  }
  return;
}

// List the taps.
for (int i = thread_index_in_threadgroup; i < tile.count; i += threads) {
  const auto sample = tile.sample(positions, settings, i);
#pragma unroll
  for (int t = 0; t < TAPS; ++t) {
    offsets[tile.slot(i, t)] = sample.offset(t);
    dots[tile.slot(i, t)] = 0.0f;
  }
}
threadgroup_barrier(mem_flags::mem_threadgroup);

// Take the dot products: in one pass over the tile or, if ACROSS, in one for every V channels.
// Lanes past the last sample repeat another, since all must join in the shuffles.
for (int pass = 0; pass < (ACROSS ? packs : 1); ++pass) {
  if (ACROSS) tile.template prefetch_pass<V>(image, offsets, pass);
  for (int first = 0; first < tile.count; first += lane.pixels) {
    const bool own = first + lane.pixel < tile.count;
    const int i = own ? first + lane.pixel : first;
    tile.template prefetch_after<V>(image, offsets, i);
    int pixels[TAPS];
#pragma unroll
    for (int t = 0; t < TAPS; ++t) pixels[t] = offsets[tile.slot(i, t)];
    mv::Pack<TAPS> sums = tile.template dots<V>(image, cotangent, i, pixels, pass + lane.channel,
                                                ACROSS ? pass + 1 : packs, lane.channels);
    for (int mask = 1; mask < lane.channels; mask *= 2) {
#pragma unroll
      for (int t = 0; t < TAPS; ++t) sums.item[t] += simd_shuffle_xor(sums.item[t], ushort(mask));
    }
    if (!own || lane.channel > 0) continue;
#pragma unroll
    for (int t = 0; t < TAPS; ++t) dots[tile.slot(i, t)] += sums.item[t];
  }
}
threadgroup_barrier(mem_flags::mem_threadgroup);

// Weigh them.
for (int i = thread_index_in_threadgroup; i < tile.count; i += threads) {
  const auto sample = tile.sample(positions, settings, i);
  mv::Pack<TAPS> sums;
#pragma unroll
  for (int t = 0; t < TAPS; ++t) sums.item[t] = dots[tile.slot(i, t)];
  const float value = sample.write_slopes(position_gradient, sums, tile.factor(factors, weighted, sample.index));
  if (KIND != mv::sampling::GRID && weighted) factor_gradient[tile.first_sample + sample.index] = value;
}
