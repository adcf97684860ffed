// The passes of resize_tile.h for a CPU's lone thread, which takes whole runs with one set of taps.
#include "resize_tile.h"

namespace mv {
namespace resize {

constant constexpr int MOST_TAPS = 128;  // as in ops/_resize_tiles.py

// `lines` runs of `length` elements, taken V at a time. The last pack may overlap the one before.
template <typename T, int V, int ROUNDING>
struct Runs {
  int lines, from_hop, to_hop, length;

  // Up to 4 taps, whose weights and sums stay in registers.
  template <int N, typename From, typename To>
  METAL_FUNC void sum_few(From source, int stride, const threadgroup float* weights, To target) const thread {
    float kept[N + 1];
    for (int k = 0; k < N; ++k) kept[k] = weights[k];
    for (int line = 0; line < lines; ++line) {
      for (int c = 0; c < length; c += V) {
        const From from = source + (line * from_hop + min(c, length - V));
        const To to = target + (line * to_hop + min(c, length - V));
        for (int v = 0; v < V; ++v) {
          float sum = 0.0f;
          for (int k = 0; k < N; ++k) sum = fma(kept[k], float((from + k * stride)[v]), sum);
          to[v] = T(rounded<ROUNDING>(sum));
        }
      }
    }
  }

  // Sums `count` taps that lie `stride` apart.
  template <typename From, typename To>
  METAL_FUNC void sum(From source, int stride, const threadgroup float* weights, int count, To target) const thread {
    if (count == 0) return sum_few<0>(source, stride, weights, target);
    if (count == 1) return sum_few<1>(source, stride, weights, target);
    if (count == 2) return sum_few<2>(source, stride, weights, target);
    if (count == 3) return sum_few<3>(source, stride, weights, target);
    if (count == 4) return sum_few<4>(source, stride, weights, target);
    constexpr int LINES = V > 4 ? 1 : 4;  // whose sums need not wait for each other
    for (int line = 0; line < lines; line += LINES) {
      for (int c = 0; c < length; c += V) {
        float sums[LINES][V] = {};
        for (int k = 0; k < count; ++k) {
          for (int i = 0; i < LINES; ++i) {
            const From from = source + (min(line + i, lines - 1) * from_hop + min(c, length - V) + k * stride);
            for (int v = 0; v < V; ++v) sums[i][v] = fma(weights[k], float(from[v]), sums[i][v]);
          }
        }
        for (int i = 0; i < LINES; ++i) {
          const To to = target + (min(line + i, lines - 1) * to_hop + min(c, length - V));
          for (int v = 0; v < V; ++v) to[v] = T(rounded<ROUNDING>(sums[i][v]));
        }
      }
    }
  }
};

// A pack of fewer than 4 channels is a whole pixel.
template <typename T, int V, int ROUNDING, typename From, typename To>
METAL_FUNC void across_alone(From source, Strides from, To target, Strides to, Taps taps, int lines, int channels) {
  constexpr int LINES = V > 4 ? 2 : 8;  // that look up a column's taps together
  for (int line = 0; line < lines; line += LINES) {
    const Runs<T, V, ROUNDING> runs = {min(LINES, lines - line), from.row, to.row, V < 4 ? V : channels};
    for (int column = 0; column < taps.count; ++column) {
      const Span span = taps.spans[column];
      runs.sum(source + (line * from.row + (span.first - taps.origin) * from.column), from.column,
               taps.weights + column * taps.room, span.end - span.first, target + (line * to.row + column * to.column));
    }
  }
}

// The same in Pillow's order, for pixels of V ≤ 4 channels, which would not fill a CPU's vectors.
// It turns strips of LINES rows on their side, so that a pack has one column of them all.
// The last argument is any element of the source, for its type.
template <int V, int ROUNDING, typename From, typename In>
METAL_FUNC void across_strips(From source, int from_row, threadgroup float* target, int to_row, Taps taps, int lines, In) {
  constexpr int SLOT = V == 3 ? 4 : V, LINES = 64 / SLOT, WIDTH = 2 * MOST_TAPS;
  In row[WIDTH * V + 1] = {}, turned[WIDTH][LINES * SLOT] = {};
  for (int top = 0; top < lines; top += LINES) {
    const int height = min(LINES, lines - top);
    for (int column = 0; column < taps.count;) {
      const int first = taps.spans[column].first, width = min(WIDTH, taps.spans[taps.count - 1].end - first);
      for (int line = 0; line < height; ++line) {
        const From pixels = source + ((top + line) * from_row + (first - taps.origin) * V);
        for (int i = 0; i < width * V; ++i) row[i] = pixels[i];
#pragma unroll
        for (int x = 0; x < width; ++x) {  // as a whole, or the compiler would piece it together
          *(thread Items<In, SLOT>*)&turned[x][line * SLOT] = *(const thread Items<In, SLOT>*)&row[x * V];
        }
      }
      for (; column < taps.count && taps.spans[column].end <= first + width; ++column) {
        const Span span = taps.spans[column];
        Pack<LINES * SLOT> sums = filled<LINES * SLOT>(0.0f);
        for (int k = 0; k < span.end - span.first; ++k) {
          const float weight = taps.weights[column * taps.room + k];
          for (int i = 0; i < LINES * SLOT; ++i) sums.item[i] = fma(weight, float(turned[span.first - first + k][i]), sums.item[i]);
        }
        sums = rounded<ROUNDING>(sums);
        for (int line = 0; line < height; ++line) {
          for (int v = 0; v < V; ++v) target[(top + line) * to_row + column * V + v] = sums.item[line * SLOT + v];
        }
      }
    }
  }
}

template <typename T, int V, int ROUNDING, bool WHOLE, typename From, typename To>
METAL_FUNC void down_alone(From source, Strides from, To target, Strides to, Taps taps, int images, int length, int channels) {
  const Runs<T, V, ROUNDING> packs = {WHOLE ? 1 : length / channels, from.column, to.column, WHOLE ? length : channels};
  const Runs<T, 8, ROUNDING> eights = {packs.lines, from.column, to.column, packs.length};
  const Runs<T, 1, ROUNDING> singles = {packs.lines, from.column, to.column, packs.length};
  for (int image = 0; image < images; ++image) {
    for (int row = 0; row < taps.count; ++row) {
      const Span span = taps.spans[row];
      const From read = source + (image * from.image + (span.first - taps.origin) * from.row);
      const To write = target + (image * to.image + row * to.row);
      if (packs.length >= V) {
        packs.sum(read, from.row, taps.weights + row * taps.room, span.end - span.first, write);
      } else if (packs.length >= 8) {
        eights.sum(read, from.row, taps.weights + row * taps.room, span.end - span.first, write);
      } else {
        singles.sum(read, from.row, taps.weights + row * taps.room, span.end - span.first, write);
      }
    }
  }
}

}  // namespace resize
}  // namespace mv
