// fold for a CPU's lone thread. It reads the columns in the order of their memory, and adds each run
// of them to the sums of its block, which stay in cache.
#include "windows.h"

namespace mv {
namespace fold {

// The most sums in a block. ops/fold.py has the same number.
constant constexpr int SUMS = 4096;
constant constexpr int V = 8;  // a CPU converts this many halves at once

// Those of the numbers from 0 to `count` − 1 that, times `step`, are at least `low` and under `high`.
METAL_FUNC Extent between(int low, int high, int step, int count) {
  const int first = ceil_div(max(low, 0), step);
  const Extent found = {first, min(ceil_div(max(high, 0), step), count) - first};
  return found;
}

// The windows in which any tap from `low` to `high` may be in the block.
METAL_FUNC Extent windows_in(Extent block, Slide slide, int low, int high) {
  return between(block.first - slide.pixel(0, high), block.end() - slide.pixel(0, low), slide.stride, slide.windows());
}

// The taps of a window that are in the block.
METAL_FUNC Extent taps_in(Extent block, Slide slide, int window) {
  const int origin = slide.pixel(window, 0);
  const Extent all = {0, slide.taps};
  if (origin >= block.first && slide.pixel(window, slide.taps - 1) < block.end()) return all;  // saves dividing
  return between(block.first - origin, block.end() - origin, slide.dilation, slide.taps);
}

template <typename P>
METAL_FUNC void add(thread float* sums, P run, int count) {
  int i = 0;
  for (; i + V <= count; i += V) {
    const Pack<V> pack = load_every<V>(run, i, 1);
    for (int v = 0; v < V; ++v) sums[i + v] += pack.item[v];
  }
  for (; i < count; ++i) sums[i] += float(run[i]);
}

template <typename T>
METAL_FUNC void write(device T* target, int step, const thread float* sums, int count) {
  int i = 0;
  for (; i + V <= count; i += V) store_every<T>(target, i * step, step, load_every<V>(sums, i, 1));
  for (; i < count; ++i) target[i * step] = T(sums[i]);
}

// Channels last. A run is a tap's channels or, if the taps of a row touch, those of the whole row.
template <typename T, typename P>
METAL_FUNC void pixels(P source, device T* out, Slide down, Slide across, int C, Extent rows, Extent columns, Extent depth) {
  float sums[SUMS];
  const int line = columns.count * depth.count, OW = across.windows();
  for (int i = 0; i < rows.count * line; ++i) sums[i] = 0.0f;

  const Extent ys = windows_in(rows, down, 0, down.taps - 1), xs = windows_in(columns, across, 0, across.taps - 1);
  for (int y = ys.first; y < ys.end(); ++y) {
    const Extent high = taps_in(rows, down, y);
    for (int x = xs.first; x < xs.end(); ++x) {
      const Extent wide = taps_in(columns, across, x);
      const int joined = across.dilation == 1 && depth.count == C ? wide.count : 1;
      for (int a = high.first; a < high.end(); ++a) {
        for (int b = wide.first; b < wide.end(); b += joined) {
          const int at = (down.pixel(y, a) - rows.first) * line + (across.pixel(x, b) - columns.first) * depth.count;
          const int tap = ((y * OW + x) * down.taps + a) * across.taps + b;
          add(sums + at, source + (tap * C + depth.first), joined * depth.count);
        }
      }
    }
  }

  const int joined = depth.count == C ? columns.count : 1;
  for (int i = 0; i < rows.count; ++i) {
    for (int j = 0; j < columns.count; j += joined) {
      const auto target = out + (((rows.first + i) * across.size + columns.first + j) * C + depth.first);
      write(target, 1, sums + (i * line + j * depth.count), joined * depth.count);
    }
  }
}

// One plane. A run is one tap of a row of windows. Its pixels lie a stride apart, so a row of sums
// holds every stride-th column side by side, one phase after another. That can nearly double it.
template <typename T, typename P>
METAL_FUNC void plane(P source, device T* out, Slide down, Slide across, Extent rows, Extent columns) {
  float sums[2 * SUMS];
  const int OH = down.windows(), OW = across.windows();
  const int phases = min(across.stride, columns.count), each = ceil_div(columns.count, phases), line = phases * each;
  for (int i = 0; i < rows.count * line; ++i) sums[i] = 0.0f;

  for (int b = 0; b < across.taps; ++b) {
    const Extent xs = windows_in(columns, across, b, b);
    if (xs.count <= 0) continue;
    const int left = across.pixel(xs.first, b) - columns.first, at = left % phases * each + left / phases;
    for (int a = 0; a < down.taps; ++a) {
      const Extent ys = windows_in(rows, down, a, a);
      for (int y = ys.first; y < ys.end(); ++y) {
        const int window = ((a * across.taps + b) * OH + y) * OW + xs.first;
        add(sums + ((down.pixel(y, a) - rows.first) * line + at), source + window, xs.count);
      }
    }
  }

  for (int i = 0; i < rows.count; ++i) {
    const auto target = out + ((rows.first + i) * across.size + columns.first);
    for (int phase = 0; phase < phases; ++phase) {
      const bool full = (each - 1) * phases + phase < columns.count;
      write(target + phase, phases, sums + (i * line + phase * each), full ? each : each - 1);
    }
  }
}

}  // namespace fold
}  // namespace mv
