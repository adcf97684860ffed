// Sums the taps of a tile of bins: the forward pass of every RoI op that averages.
#include "roi_taps.h"

namespace mv {

// Adds N columns of taps to `sum`. With N fixed, a row's reads are all in flight together.
template <int N, int V, typename L, typename P>
METAL_FUNC void add_columns(thread Pack<V>& sum, L map, P image, const threadgroup Tap* rows, int row_count,
                            const threadgroup Tap* listed) {
  Tap columns[N];
  for (int j = 0; j < N; ++j) columns[j] = listed[j];
#pragma unroll 1
  for (int i = 0; i < row_count; ++i) {
    Pack<V> pixels[N];
    for (int j = 0; j < N; ++j) pixels[j] = map.template load<V>(image, rows[i].at + columns[j].at);
    for (int j = 0; j < N; ++j) accumulate(sum, rows[i].weight * columns[j].weight, pixels[j]);
  }
}

template <int V, typename L, typename P>
METAL_FUNC void add_listed(thread Pack<V>& sum, L map, P image, const threadgroup TapList* lists, Place bin) {
  const threadgroup Tap* rows = &lists[0].taps[bin.row * lists[0].room];
  const threadgroup Tap* columns = &lists[1].taps[bin.column * lists[1].room];
  const int row_count = lists[0].counts[bin.row];
  int left = lists[1].counts[bin.column];
#pragma unroll 1
  for (; left >= 4; left -= 4, columns += 4) add_columns<4>(sum, map, image, rows, row_count, columns);
  if (left == 3) add_columns<3>(sum, map, image, rows, row_count, columns);
  if (left == 2) add_columns<2>(sum, map, image, rows, row_count, columns);
  if (left == 1) add_columns<1>(sum, map, image, rows, row_count, columns);
}

// The same sum, listed or not. This is rare, so it is written to need few registers.
template <int V, typename L, typename P>
METAL_FUNC Pack<V> sum_any(L map, P image, const threadgroup TapList* lists, Place bin) {
  Pack<V> sum = filled<V>(0.0f);
#pragma unroll 1
  for (int i = 0; i < lists[0].counts[bin.row]; ++i) {
    Tap row = {0, 0.0f};
    Pack<V> line = filled<V>(0.0f);  // summing by rows keeps the rounding error small
#pragma unroll 1
    for (int j = -1; j < lists[1].counts[bin.column] && row.at >= 0; ++j) {  // the row's tap comes first
      const Tap found = tap(lists[j >= 0], j < 0 ? bin.row : bin.column, j < 0 ? i : j);
      if (j < 0) row = found;
      if (j >= 0 && found.at >= 0) accumulate(line, found.weight, map.template load<V>(image, row.at + found.at));
    }
    if (row.at >= 0) accumulate(sum, row.weight, line);
  }
  return sum;
}

// Each thread sums V channels of a bin at a time, on top of `blank`. `out` is the RoI's result.
template <typename T, int V, typename M, typename P, typename L>
METAL_FUNC void gather_tile(M map, P image, L pooled, device T* out, const threadgroup TapList* lists,
                            Tile tile, Lanes lane, float blank) {
  image += long(tile.channels.first + lane.channel * V) * map.channel;
  out += tile.start(pooled);
  const int step = lane.channels * V;
  // The rare way gets its own loop, to leave the usual one its registers.
  if (lists[0].listed && lists[1].listed) {
    for (int c = lane.channel * V; c < tile.channels.count; c += step, image += long(step) * map.channel) {
      for (int i = lane.pixel; i < tile.bins; i += lane.pixels) {
        const Place bin = tile.place(i);
        Pack<V> sum = filled<V>(blank);
        add_listed(sum, map, image, lists, bin);
        pooled.template store<T>(out, pooled.at(bin.row, bin.column, c), sum);
      }
    }
  } else {
    for (int c = lane.channel * V; c < tile.channels.count; c += step, image += long(step) * map.channel) {
      for (int i = lane.pixel; i < tile.bins; i += lane.pixels) {
        const Place bin = tile.place(i);
        pooled.template store<T>(out, pooled.at(bin.row, bin.column, c), sum_any<V>(map, image, lists, bin));
      }
    }
  }
}

}  // namespace mv
