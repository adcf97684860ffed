// Sums the taps of a tile of bins: the forward pass of every RoI op that averages.
#include "long_sum.h"
#include "roi_taps.h"

namespace mv {

// Adds N taps of the row at `at`. With N fixed, their reads are all in flight together.
template <int N, int V, typename L, typename P, typename Taps>
METAL_FUNC void add_taps(thread Pack<V>& sum, L map, P image, int at, Taps taps) {
  if (V > 8) {  // that many wide packs would not fit in registers
    for (int j = N - 1; j >= 0; --j) accumulate(sum, taps[j].weight, map.template load<V>(image, at + taps[j].at));
    return;
  }
  Pack<V> pixels[N];
  for (int j = 0; j < N; ++j) pixels[j] = map.template load<V>(image, at + taps[j].at);
  for (int j = N - 1; j >= 0; --j) accumulate(sum, taps[j].weight, pixels[j]);
}

// Sums a run of bins down a column of N taps or, if N is 0, of `count`. The column's top is out[to].
// A bin often starts on the row that the one above ends on, which is not read again.
template <int N, typename T, int V, typename M, typename P, typename L>
METAL_FUNC void walk(M map, P image, L pooled, device T* out, int to, const threadgroup TapList& rows, Range bins,
                     const threadgroup Tap* columns, int count) {
  Tap kept[N ? N : 1];
  for (int j = 0; j < N; ++j) kept[j] = columns[j];
  Pack<V> line = filled<V>(0.0f);
  int line_at = -1;
#pragma unroll 1
  for (int bin = bins.first; bin < bins.first + bins.count; ++bin) {
    const threadgroup Tap* row = &rows.taps[bin * rows.room];
    const threadgroup Tap* const end = row + rows.counts[bin];
    Pack<V> sum = filled<V>(0.0f);
    if (row < end && row->at == line_at) accumulate(sum, (row++)->weight, line);
#pragma unroll 1
    for (; row < end; ++row) {
      line = filled<V>(0.0f);
      line_at = row->at;
      if (N) {
        add_taps<N ? N : 1>(line, map, image, line_at, kept);
      } else {
        int j = 0;
#pragma unroll 1
        for (; j + 3 <= count; j += 3) add_taps<3>(line, map, image, line_at, columns + j);
        if (count - j == 2) add_taps<2>(line, map, image, line_at, columns + j);
        if (count - j == 1) add_taps<1>(line, map, image, line_at, columns + j);
      }
      accumulate(sum, row->weight, line);
    }
    pooled.template store<T>(out, to + bin * pooled.row, sum);
  }
}

// The sum of one bin, listed or not, on top of `blank`. This is rare, so it needs few registers.
template <int V, typename L, typename P>
METAL_FUNC Pack<V> sum_any(L map, P image, const threadgroup TapList* lists, Place bin, float blank) {
  LongSum<V> sum = {filled<V>(blank), filled<V>(0.0f)};
#pragma unroll 1
  for (int i = 0; i < lists[0].counts[bin.row]; ++i) {
    Tap row = {0, 0.0f};
#pragma unroll 1
    for (int j = -1; j < lists[1].counts[bin.column] && row.at >= 0; ++j) {  // the row's tap comes first
      const Tap found = tap(lists[j >= 0], j < 0 ? bin.row : bin.column, j < 0 ? i : j);
      if (j < 0) row = found;
      if (j >= 0 && found.at >= 0) accumulate(sum.part, row.weight * found.weight, map.template load<V>(image, row.at + found.at));
      if (j % PART_TERMS == 0) sum.carry();
    }
  }
  sum.carry();
  return sum.total;
}

// Each thread sums V channels of `run` bins at a time, on top of `blank`. `out` is the RoI's result.
template <typename T, int V, typename M, typename P, typename L>
METAL_FUNC void gather_tile(M map, P image, L pooled, device T* out, const threadgroup TapList* lists,
                            Tile tile, int run, Lanes lane, float blank) {
  image += long(tile.channels.first + lane.channel * V) * map.channel;
  out += tile.start(pooled);
  const int step = lane.channels * V;
  // The rare way gets its own loop, to leave the usual one its registers.
  if (lists[0].listed && lists[1].listed && blank == 0.0f) {
    for (int c = lane.channel * V; c < tile.channels.count; c += step, image += long(step) * map.channel) {
      for (int i = lane.pixel; tile.place(i).row * run < tile.rows.count; i += lane.pixels) {
        const Place place = tile.place(i);
        const threadgroup Tap* const columns = &lists[1].taps[place.column * lists[1].room];
        const int count = lists[1].counts[place.column], to = pooled.at(0, place.column, c);
        const Range bins = part(place.row, run, tile.rows.count);
        if (count == 4) {
          walk<4, T, V>(map, image, pooled, out, to, lists[0], bins, columns, count);
        } else if (count == 3) {
          walk<3, T, V>(map, image, pooled, out, to, lists[0], bins, columns, count);
        } else if (count == 2) {
          walk<2, T, V>(map, image, pooled, out, to, lists[0], bins, columns, count);
        } else {
          walk<0, T, V>(map, image, pooled, out, to, lists[0], bins, columns, count);
        }
      }
    }
  } else {
    for (int c = lane.channel * V; c < tile.channels.count; c += step, image += long(step) * map.channel) {
      for (int i = lane.pixel; i < tile.bins; i += lane.pixels) {
        const Place bin = tile.place(i);
        pooled.template store<T>(out, pooled.at(bin.row, bin.column, c), sum_any<V>(map, image, lists, bin, blank));
      }
    }
  }
}

}  // namespace mv
