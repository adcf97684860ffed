// The transpose of sample.metal. A threadgroup chains the taps of a tile of samples by the pixel
// that they touch. Each thread then sums a chain for V channels, and adds to that pixel once.
// Groups: see sampling.h. Threads: see mv::Lanes. Shapes: see sampling_ops.h.
//
// @input    cotangent  as `out` of sample.metal
// @input    positions
// @input    factors
// @input    settings
// @input    sizes      the shape of `gradient`
// @atomic   gradient   float32
// @template V, KIND, DIMS, SIDE, CHANNELS_FIRST, ACROSS
// @template APART      channels from one of a thread's V to the next: 1, or the threads of a pixel
// @template ALONE      the group is a CPU's lone thread
// @template STAGED     V is all the channels, and chains read them from threadgroup memory
// @int      weighted, tile_rows, tile_columns
#include "reversed.h"
#include "sampling.h"
#include "tap_chains.h"

constexpr int TAPS = mv::sampling::Sample<DIMS, SIDE>::TAPS, END = mv::sampling::END;
// Taps of a chain in flight together. A tile of attention has few cotangents, which stay in the cache.
constexpr int READS = V > 8 || STAGED || KIND == mv::sampling::ATTENTION ? 1 : 4;
threadgroup int offsets[mv::sampling::TILE_TAPS];
threadgroup float weights[mv::sampling::TILE_TAPS];
threadgroup int places[mv::sampling::TILE_SAMPLES];
threadgroup mv::Pack<V> staged[STAGED ? mv::sampling::TILE_SAMPLES : 1];
threadgroup short links[mv::sampling::TILE_TAPS];    // a tap's hash, and then the next tap of its chain
threadgroup atomic_int heads[mv::sampling::HASHES];  // the first tap of each chain
threadgroup short chains[mv::sampling::HASHES];      // the chains that have any
threadgroup atomic_int chain_count[1];

// The first pass over the gradient was the one that cleared it.
const uint3 group = mv::reversed(threadgroup_position_in_grid, threadgroups_per_grid);
const auto tile = mv::sampling::tile<KIND, DIMS, SIDE, CHANNELS_FIRST, ALONE && ACROSS>(
    sizes, positions_shape, settings, group, threadgroups_per_grid, tile_rows, tile_columns);
const mv::Lanes lane = mv::lanes<ACROSS>(thread_position_in_threadgroup, threads_per_threadgroup);
const int threads = lane.channels * lane.pixels;
cotangent += tile.result_base;
gradient += tile.image_base;

// List the taps. If STAGED, each thread chains those of its own samples at once.
const mv::sampling::Chains chained = {heads, links, chains, chain_count};
if (!ALONE) chained.clear(thread_index_in_threadgroup, threads);
if (STAGED) threadgroup_barrier(mem_flags::mem_threadgroup);
for (int i = thread_index_in_threadgroup; i < tile.count; i += threads) {
  const auto sample = tile.sample(positions, settings, i);
  sample.list(tile.factor(factors, weighted, sample.index), &offsets[tile.slot(i, 0)], &weights[tile.slot(i, 0)], tile.slot(0, 1));
  if (STAGED) {
    staged[i] = tile.result.template load<V>(cotangent, tile.place(i));
  } else {
    places[i] = tile.place(i);
  }
#pragma unroll
  for (int t = 0; t < TAPS; ++t) {
    if (!STAGED) links[i * TAPS + t] = short(sample.hash(t));
    if (STAGED && sample.offset(t) >= 0) chained.add(i * TAPS + t, sample.hash(t));
  }
}

// A lone thread adds tap by tap in less time than it would take to chain them.
if (ALONE) {
  const int packs = tile.channels / V;
  for (int y = 0; y < (ACROSS ? packs : tile.count); ++y) {
    for (int x = 0; x < (ACROSS ? tile.count : packs); ++x) {
      const int i = ACROSS ? x : y, c = (ACROSS ? y : x) * V;
      if (x == 0) tile.template prefetch_after<V>(gradient, offsets, i);
      const auto given = tile.result.template load<V>(cotangent, places[i] + c * tile.result.channel);
#pragma unroll
      for (int t = 0; t < TAPS; ++t) {
        const int at = offsets[tile.slot(i, t)];
        if (at < 0) continue;
        mv::Pack<V> share = mv::filled<V>(0.0f);
        mv::accumulate(share, weights[tile.slot(i, t)], given);
        mv::atomic_add_every(gradient, at + c * tile.image.channel, tile.image.channel, share);
      }
    }
  }
  return;
}

// Otherwise a tile may have fewer samples than threads, which share out the taps.
if (!STAGED) {
  threadgroup_barrier(mem_flags::mem_threadgroup);
  for (int tap = thread_index_in_threadgroup; tap < tile.count * TAPS; tap += threads) {
    if (offsets[tap] >= 0) chained.add(tap, links[tap]);
  }
}
threadgroup_barrier(mem_flags::mem_threadgroup);

// Sum each chain. Two pixels may share one, so add whenever the pixel changes. The threads of a
// pixel interleave their channels, so that each of their atomic adds is one run of memory.
const int count = atomic_load_explicit(&chain_count[0], memory_order_relaxed);
const int own = STAGED ? 0 : lane.channel * (ACROSS ? V : 1), step = lane.channels * V;
for (int i = lane.pixel; i < count; i += lane.pixels) {
  auto from = cotangent + long(own) * tile.result.channel;
  auto to = gradient + long(own) * tile.image.channel;
  for (int c = own; c < (STAGED ? 1 : tile.channels); c += step, from += long(step) * tile.result.channel, to += long(step) * tile.image.channel) {
    int tap = atomic_load_explicit(&heads[chains[i]], memory_order_relaxed);
    do {
      const int at = offsets[tap];
      mv::Pack<V> sum = mv::filled<V>(0.0f);
      bool more = true;
      do {
        mv::Pack<V> given[READS];
        float weight[READS];
#pragma unroll
        for (int r = 0; r < READS; ++r) {
          const bool wanted = r == 0 || more;
          if (STAGED) {
            given[r] = staged[uint(tap) / TAPS];
          } else {
            given[r] = wanted ? mv::load_every<V>(from, places[uint(tap) / TAPS], APART * tile.result.channel) : mv::filled<V>(0.0f);
          }
          weight[r] = wanted ? weights[tap] : 0.0f;
          if (wanted) tap = links[tap];
          more = wanted && tap != END && offsets[tap] == at;
        }
        // The last comes first, so that no read waits for the sum of another.
#pragma unroll
        for (int r = READS - 1; r >= 0; --r) mv::accumulate(sum, weight[r], given[r]);
      } while (more);
      mv::atomic_add_every(to, at, APART * tile.image.channel, sum);
    } while (tap != END);
  }
}
