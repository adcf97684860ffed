// A threadgroup's share of a sampling op: a tile of the samples of one image and one group of
// channels. Groups: (tiles, planes, more planes), where a plane is an image's group of channels.
#include "sampling_ops.h"

namespace mv {
namespace sampling {

// A tile has at most this many taps and samples. ops/_sampling.py has the same numbers.
constant constexpr int TILE_TAPS = 1024, TILE_SAMPLES = 256;

METAL_FUNC float total(Pack<1> pack) { return pack.item[0]; }

// Halving keeps the order of the sum fixed, and still lets a CPU use its vector units.
template <int V>
METAL_FUNC float total(Pack<V> pack) {
  Pack<(V + 1) / 2> folded;
  for (int v = 0; v < V / 2; ++v) folded.item[v] = pack.item[v] + pack.item[v + (V + 1) / 2];
  if (V % 2) folded.item[V / 2] = pack.item[V / 2];
  return total(folded);
}

template <int V>
METAL_FUNC float dot(Pack<V> a, Pack<V> b) {
  for (int v = 0; v < V; ++v) a.item[v] *= b.item[v];
  return total(a);
}

// FLAT joins all the rows of a grid into one, so that a tile is one run of memory.
template <int KIND, int DIMS, int SIDE, bool CHANNELS_FIRST, bool FLAT>
struct Tile {
  enum { TAPS = Sample<DIMS, SIDE>::TAPS };
  Extent e;
  int group, channels;
  int top, left, rows, columns, count;
  float per_column;
  Layout<CHANNELS_FIRST> image, result;
  long image_base, result_base, first_sample;

  // Exact for the few samples of a tile, and much cheaper than an integer division.
  METAL_FUNC int row(int i) const thread { return FLAT ? 0 : int((float(i) + 0.5f) * per_column); }

  template <typename P, typename S>
  METAL_FUNC Sample<DIMS, SIDE> sample(P positions, S settings, int i) const thread {
    const Op<KIND, DIMS, SIDE, CHANNELS_FIRST> op = {};
    return locate(op, e, positions + first_sample * DIMS, settings, group, top + row(i), left + i - row(i) * columns);
  }

  template <typename P>
  METAL_FUNC float factor(P factors, int weighted, int index) const thread {
    return KIND != GRID && weighted ? factors[first_sample + index] : 1.0f;
  }

  // Where sample i goes in the result.
  METAL_FUNC int place(int i) const thread {
    const int column = KIND == ATTENTION ? 0 : left + i - row(i) * columns;
    return (top + row(i)) * result.row + column * result.column;
  }

  // Where tap t of sample i is listed. In a FLAT tile neighbouring threads, or the lanes of a CPU's
  // vectors, take neighbouring samples, so those lie side by side.
  METAL_FUNC int slot(int i, int t) const thread { return FLAT ? t * (TILE_TAPS / TAPS) + i : i * TAPS + t; }

  // A CPU does not foresee the pixels of samples, whose rows may cross many rows of the image.
  // Before its pass over a pack of channels, this asks for the next pack at every few samples.
  template <int V, typename P>
  METAL_FUNC void prefetch_pass(P array, const threadgroup int* offsets, int pack) const thread {
    for (int c = pack ? (pack + 1) * V : 0; c < min((pack + 2) * V, channels); c += CHANNELS_FIRST ? 1 : V) {
      for (int i = 0; i < count; i += CHANNELS_FIRST ? 8 : 4) {
        for (int t = 0; t < TAPS; t += SIDE) prefetch(array + (c * image.channel + max(offsets[slot(i, t)], 0)));
      }
    }
  }

  // Before it takes all the channels of sample i, this asks for a later one, if packs fill cache lines.
  template <int V, typename P>
  METAL_FUNC void prefetch_after(P array, const threadgroup int* offsets, int i) const thread {
    constexpr int AHEAD = 8, LINE = 16;
    if (V < LINE || i + AHEAD >= count) return;
    for (int t = 0; t < TAPS; ++t) {
      for (int c = 0; c < min(channels, 4 * LINE); c += LINE) prefetch(array + (max(offsets[slot(i + AHEAD, t)], 0) + c));
    }
  }

  // The dot products of the cotangent of sample i with each of its `pixels`, 0 for those outside,
  // over every `step`-th pack of channels from `pack` up to `end`.
  template <int V, typename P, typename C>
  METAL_FUNC Pack<TAPS> dots(P input, C cotangent, int i, const thread int* pixels, int pack, int end, int step) const thread {
    Pack<TAPS> sums = filled<TAPS>(0.0f);
    input += pack * V * image.channel;
    cotangent += place(i) + pack * V * result.channel;
#pragma unroll 1
    for (; pack < end; pack += step, input += step * V * image.channel, cotangent += step * V * result.channel) {
      const Pack<V> given = result.template load<V>(cotangent, 0);
#pragma unroll
      for (int t = 0; t < TAPS; ++t) sums.item[t] += dot(given, image.template load<V>(input, max(pixels[t], 0)));
    }
#pragma unroll
    for (int t = 0; t < TAPS; ++t) sums.item[t] = pixels[t] < 0 ? 0.0f : sums.item[t];
    return sums;
  }
};

template <int KIND, int DIMS, int SIDE, bool CHANNELS_FIRST, bool FLAT, typename I, typename P, typename S>
METAL_FUNC Tile<KIND, DIMS, SIDE, CHANNELS_FIRST, FLAT> tile(
    I input_shape, P positions_shape, S settings, uint3 position, uint3 size, int tile_rows, int tile_columns) {
  const Op<KIND, DIMS, SIDE, CHANNELS_FIRST> op = {};
  Extent e = extent(op, input_shape, positions_shape, settings);
  if (FLAT) {
    e.columns *= e.rows;
    e.rows = 1;
  }
  const uint plane = position.z * size.y + position.y, n = plane / uint(e.groups);
  const uint across = uint(e.columns - 1) / uint(tile_columns) + 1, band = FLAT ? 0u : position.x / across;
  const int result_columns = KIND == ATTENTION ? 1 : e.columns;

  Tile<KIND, DIMS, SIDE, CHANNELS_FIRST, FLAT> t;
  t.e = e;
  t.group = int(plane - n * uint(e.groups));
  t.channels = e.C / e.groups;
  t.top = int(band) * tile_rows;
  t.left = int(position.x - band * across) * tile_columns;
  t.rows = n >= uint(e.N) ? 0 : FLAT ? 1 : min(tile_rows, e.rows - t.top);  // the planes were rounded up
  t.columns = min(tile_columns, e.columns - t.left);
  t.count = t.rows * t.columns;
  t.per_column = 1.0f / float(t.columns);
  t.image = layout<CHANNELS_FIRST>(e.depth * e.height, e.width, e.C);
  t.result = layout<CHANNELS_FIRST>(e.rows, result_columns, e.C);
  t.image_base = long(n) * (e.depth * e.height * e.width * e.C) + t.group * t.channels;
  t.result_base = long(n) * (e.rows * result_columns * e.C) + t.group * t.channels;
  t.first_sample = long(n) * (e.rows * e.columns * e.groups);
  return t;
}

// Without a branch, so that the loads of a sample's taps overlap.
template <int V>
METAL_FUNC void accumulate_if(bool wanted, thread Pack<V>& sum, float weight, Pack<V> pack) {
  for (int v = 0; v < V; ++v) sum.item[v] = wanted ? fma(weight, pack.item[v], sum.item[v]) : sum.item[v];
}

}  // namespace sampling
}  // namespace mv
