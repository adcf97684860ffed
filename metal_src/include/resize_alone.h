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
        const int at = min(c, length - V);
        Pack<V> sums = filled<V>(0.0f);
        for (int k = 0; k < N; ++k) accumulate(sums, kept[k], load_every<V>(source + (line * from_hop + at), k * stride, 1));
        store_every<T>(target, line * to_hop + at, 1, rounded<ROUNDING>(sums));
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
        const int at = min(c, length - V);
        Pack<V> sums[LINES] = {};
        for (int k = 0; k < count; ++k) {
          for (int i = 0; i < LINES; ++i) {
            accumulate(sums[i], weights[k], load_every<V>(source, min(line + i, lines - 1) * from_hop + at + k * stride, 1));
          }
        }
        for (int i = 0; i < LINES; ++i) {
          store_every<T>(target, min(line + i, lines - 1) * to_hop + at, 1, rounded<ROUNDING>(sums[i]));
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
// A pack has EACH neighbouring taps instead. Weights of 0 pad it, so the source must be finite.
template <int V, int ROUNDING, typename From>
METAL_FUNC void across_pixels(From source, int from_row, threadgroup float* target, Taps taps, int lines) {
  constexpr int EACH = 8 / V, LINES = 8, WIDTH = 2 * MOST_TAPS, PITCH = WIDTH * V + 8, PACKS = 2 * WIDTH;
  float rows[LINES * PITCH] = {};
  Pack<8> weights[PACKS];
  const int most = PACKS / ceil_div(taps.room, EACH);
  for (int left = 0, right = 0; left < taps.count; left = right) {
    // Take the columns whose taps and weights fit, and give each channel a copy of the weights.
    const int first = taps.spans[left].first;
    for (int at = 0; right < min(taps.count, left + most) && taps.spans[right].end - first <= WIDTH; ++right) {
      const int count = taps.spans[right].end - taps.spans[right].first;
      for (int k = 0; k < count; k += EACH, ++at) {
        for (int i = 0; i < 8; ++i) {
          weights[at].item[i] = i < min(EACH, count - k) * V ? taps.weights[right * taps.room + k + i / V] : 0.0f;
        }
      }
    }
    const int length = (taps.spans[right - 1].end - first) * V;
    for (int top = 0; top < lines; top += LINES) {
      const int height = min(LINES, lines - top);
      for (int line = 0; line < height; ++line) {
        const From pixels = source + ((top + line) * from_row + (first - taps.origin) * V);
        for (int i = 0; i < length && top + line + LINES < lines; i += 64) prefetch(pixels + (LINES * from_row + i));
        for (int i = 0; i < length; ++i) rows[line * PITCH + i] = float(pixels[i]);
      }
      for (int column = left, at = 0; column < right; ++column) {
        const int count = ceil_div(taps.spans[column].end - taps.spans[column].first, EACH);
        const thread float* const pixels = rows + (taps.spans[column].first - first) * V;
        Pack<8> sums[LINES] = {};
        for (int k = 0; k < count; ++k) {
          for (int i = 0; i < 8; ++i) {
            for (int line = 0; line < LINES; ++line) {
              sums[line].item[i] = fma(weights[at + k].item[i], pixels[line * PITCH + k * EACH * V + i], sums[line].item[i]);
            }
          }
        }
        at += count;
        for (int line = 0; line < height; ++line) {
          for (int v = 0; v < V; ++v) {
            float sum = sums[line].item[v];
            for (int k = 1; k < EACH; ++k) sum += sums[line].item[k * V + v];
            target[((top + line) * taps.count + column) * V + v] = sum;
          }
        }
      }
    }
  }
  for (int i = 0; i < lines * taps.count * V; ++i) target[i] = rounded<ROUNDING>(target[i]);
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
