// The two passes over a tile. Each reads and writes either device or threadgroup memory.
#include "resize_list.h"
#include "resize_round.h"

namespace mv {
namespace resize {

template <int SIZE>
struct alignas(16) Stage {
  float item[SIZE];
};

// The taps of a tile's rows or columns. Each has `room` weights, and tap `origin` is at offset 0.
struct Taps {
  const threadgroup Span* spans;
  const threadgroup float* weights;
  int count, room, origin;
};

// Elements from one image, row and column to the next.
struct Strides {
  int image, row, column;
};

// The packs of V elements that a thread filters together: they share their taps, and their loads overlap.
template <int V>
struct Bundle {
  enum { SIZE = V > 4 ? 2 : 4 };  // as in ops/_resize_tiles.py
  int from_hop, to_hop;           // from one pack to the next
  int step, end;                  // pack p exists if p·step < end

  // Sums `count` taps that lie `stride` apart.
  template <typename T, int ROUNDING, typename From, typename To>
  METAL_FUNC void sum(From source, int from, int stride, const threadgroup float* weights, int count,
                      To target, int to) const thread {
    Pack<V> sums[SIZE];
    for (int p = 0; p < SIZE; ++p) sums[p] = filled<V>(0.0f);
#pragma unroll 1
    for (int k = 0; k < count; ++k) {
      const float weight = weights[k];
      const From tap = source + (from + k * stride);
      Pack<V> packs[SIZE];
      for (int p = 0; p < SIZE; ++p) packs[p] = load<V>(tap, p * step < end ? p * from_hop : 0);
      for (int p = 0; p < SIZE; ++p) accumulate(sums[p], weight, packs[p]);
    }
    for (int p = 0; p < SIZE; ++p) {
      if (p == 0 || p * step < end) store<T>(target, to + p * to_hop, rounded<ROUNDING>(sums[p]));
    }
  }
};

// Filters along the columns of `lines` rows. A bundle is V channels of one column, in several rows.
template <typename T, int V, int ROUNDING, typename From, typename To>
METAL_FUNC void across(From source, Strides from, To target, Strides to, Taps taps, int lines, int channels,
                       Lane x, Lane y, Lane z) {
  constexpr int SIZE = Bundle<V>::SIZE;
#pragma unroll 1
  for (int line = z.index * SIZE; line < lines; line += z.count * SIZE) {
    const Bundle<V> bundle = {from.row, to.row, 1, lines - line};
#pragma unroll 1
    for (int column = y.index; column < taps.count; column += y.count) {
      const int first = taps.spans[column].first, count = taps.spans[column].end - first;
      const int read = line * from.row + (first - taps.origin) * from.column, write = line * to.row + column * to.column;
#pragma unroll 1
      for (int c = x.index * V; c < channels; c += x.count * V) {
        bundle.template sum<T, ROUNDING>(source, read + c, from.column, taps.weights + column * taps.room,
                                         count, target, write + c);
      }
    }
  }
}

// Filters along the rows of `images` images. A row has `length` elements, in pixels of `channels`.
// If the pixels are WHOLE it has no gaps, and is cut into runs of one pack a thread instead.
// A bundle is one pack of several pixels or runs.
template <typename T, int V, int ROUNDING, bool WHOLE, typename From, typename To>
METAL_FUNC void down(From source, Strides from, To target, Strides to, Taps taps, int images, int length,
                     int channels, Lane x, Lane y, Lane z) {
  constexpr int SIZE = Bundle<V>::SIZE;
  const int run = WHOLE ? x.count * V : channels;
  if (WHOLE) from.column = to.column = run;
#pragma unroll 1
  for (int line = z.index; line < images * taps.count; line += z.count) {
    const int image = images > 1 ? line / taps.count : 0, row = line - image * taps.count;
    const int first = taps.spans[row].first, count = taps.spans[row].end - first;
    const int read = image * from.image + (first - taps.origin) * from.row, write = image * to.image + row * to.row;
#pragma unroll 1
    for (int column = y.index; column * run + (WHOLE ? x.index * V : 0) < length; column += SIZE * y.count) {
#pragma unroll 1
      for (int c = x.index * V; WHOLE || c < run; c += x.count * V) {
        const Bundle<V> bundle = {y.count * from.column, y.count * to.column, y.count * run, length - column * run - c};
        bundle.template sum<T, ROUNDING>(source, read + column * from.column + c, from.row,
                                         taps.weights + row * taps.room, count,
                                         target, write + column * to.column + c);
        if (WHOLE) break;
      }
    }
  }
}

// `down` for rows that share most of their taps. A thread takes one pack of ROWS results, so that it
// reads each of their taps once, and has READS of them in flight.
template <int V, bool WHOLE, typename From>
METAL_FUNC void down_together(From source, Strides from, threadgroup float* target, Strides to, Taps taps,
                              int images, int length, int channels, Lane lane) {
  constexpr int ROWS = 4, READS = V > 4 ? 4 : 8;
  const int run = WHOLE ? length : channels, per_run = ceil_div(run, V);
  const int packs = WHOLE ? per_run : length / channels * per_run, bands = ceil_div(taps.count, ROWS);
#pragma unroll 1
  for (int item = lane.index; item < images * bands * packs; item += lane.count) {
    const int line = int(uint(item) / uint(packs)), pack = item - line * packs;
    const int image = images > 1 ? int(uint(line) / uint(bands)) : 0, top = (line - image * bands) * ROWS;
    const int column = WHOLE ? 0 : int(uint(pack) / uint(per_run)), c = (pack - column * per_run) * V;
    Span spans[ROWS];
    Pack<V> sums[ROWS];
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
      spans[r] = taps.spans[min(top + r, taps.count - 1)];
      sums[r] = filled<V>(0.0f);
    }
    const int end = spans[ROWS - 1].end;
    From read = source + (image * from.image + (spans[0].first - taps.origin) * from.row + column * from.column + c);
#pragma unroll 1
    for (int k = spans[0].first; k < end; read += min(READS, end - k) * from.row, k += READS) {
      Pack<V> values[READS];
#pragma unroll
      for (int i = 0; i < READS; ++i) values[i] = load<V>(read, i < end - k ? i * from.row : 0);
#pragma unroll
      for (int r = 0; r < ROWS; ++r) {
        const int before = spans[r].first - k, until = spans[r].end - k;
        if (before >= READS || until <= 0) continue;
        const int listed = min(top + r, taps.count - 1) * taps.room - before;
#pragma unroll
        for (int i = 0; i < READS; ++i) {
          if ((i >= before) & (i < until)) accumulate(sums[r], taps.weights[listed + i], values[i]);
        }
      }
    }
#pragma unroll
    for (int r = 0; r < ROWS; ++r) {
      if (top + r < taps.count) store<float>(target, image * to.image + (top + r) * to.row + column * to.column + c, sums[r]);
    }
  }
}

}  // namespace resize
}  // namespace mv
