// The gradients of sample.metal for its positions and factors. A threadgroup lists the taps of a
// tile of samples, takes the dot product of each tap's pixel with the cotangent, and weighs those.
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
// @int      weighted, tile_rows, tile_columns
#include "sampling.h"

constexpr int TAPS = SIDE * SIDE * (DIMS == 3 ? SIDE : 1);
threadgroup int offsets[mv::sampling::TILE_TAPS];
threadgroup float dots[mv::sampling::TILE_TAPS];

const auto tile = mv::sampling::tile<KIND, DIMS, SIDE, CHANNELS_FIRST, ACROSS>(
    input_shape, positions_shape, settings, threadgroup_position_in_grid, threadgroups_per_grid,
    tile_rows, tile_columns);
const mv::Lanes lane = mv::lanes<ACROSS>(thread_position_in_threadgroup, threads_per_threadgroup);
const int threads = lane.channels * lane.pixels;
const auto image = input + tile.image_base;
cotangent += tile.result_base;

// List the taps.
for (int i = thread_index_in_threadgroup; i < tile.count; i += threads) {
  const auto sample = tile.sample(positions, settings, i);
#pragma unroll
  for (int t = 0; t < TAPS; ++t) {
    offsets[i * TAPS + t] = sample.offset(t);
    dots[i * TAPS + t] = 0.0f;
  }
}
threadgroup_barrier(mem_flags::mem_threadgroup);

// Take the dot products: in one pass over the tile or, if ACROSS, in one for every V channels.
// Lanes past the last sample repeat another, since all must join in the shuffles.
const int packs = tile.channels / V;
for (int pass = 0; pass < (ACROSS ? packs : 1); ++pass) {
  for (int first = 0; first < tile.count; first += lane.pixels) {
    const bool own = first + lane.pixel < tile.count;
    const int i = own ? first + lane.pixel : first;
    const int place = tile.place(i);
    int pixels[TAPS];
#pragma unroll
    for (int t = 0; t < TAPS; ++t) pixels[t] = max(offsets[i * TAPS + t], 0);
    mv::Pack<TAPS> sums = mv::filled<TAPS>(0.0f);
#pragma unroll 1
    for (int pack = lane.channel; pack < (ACROSS ? 1 : packs); pack += lane.channels) {
      const int c = (pass + pack) * V;
      const auto given = tile.result.template load<V>(cotangent, place + c * tile.result.channel);
#pragma unroll
      for (int t = 0; t < TAPS; ++t) {
        sums.item[t] += mv::sampling::dot(given, tile.image.template load<V>(image, pixels[t] + c * tile.image.channel));
      }
    }
    for (int mask = 1; mask < lane.channels; mask *= 2) {
#pragma unroll
      for (int t = 0; t < TAPS; ++t) sums.item[t] += simd_shuffle_xor(sums.item[t], ushort(mask));
    }
    if (!own || lane.channel > 0) continue;
#pragma unroll
    for (int t = 0; t < TAPS; ++t) dots[i * TAPS + t] += offsets[i * TAPS + t] < 0 ? 0.0f : sums.item[t];
  }
}
threadgroup_barrier(mem_flags::mem_threadgroup);

// Weigh them.
for (int i = thread_index_in_threadgroup; i < tile.count; i += threads) {
  const auto sample = tile.sample(positions, settings, i);
  const long index = tile.first_sample + sample.index;
  float value = 0.0f;
  mv::Pack<DIMS> slopes = mv::filled<DIMS>(0.0f);
#pragma unroll
  for (int t = 0; t < TAPS; ++t) {
    value = fma(sample.weight(t), dots[i * TAPS + t], value);
#pragma unroll
    for (int a = 0; a < DIMS; ++a) slopes.item[a] = fma(sample.weight(t, a), dots[i * TAPS + t], slopes.item[a]);
  }
  const float factor = tile.factor(factors, weighted, sample.index);
#pragma unroll
  for (int a = 0; a < DIMS; ++a) {  // a sample that reads nothing gets 0, even under a factor of NaN
    position_gradient[index * DIMS + a] = slopes.item[a] == 0.0f ? 0.0f : slopes.item[a] * factor;
  }
  if (KIND != mv::sampling::GRID && weighted) factor_gradient[index] = value;
}
