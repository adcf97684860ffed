// The steps by which a patch of pixels collects its gradient from the RoIs that reach it.
// A zero weight is always skipped, so that a NaN stays among the pixels of its bin.
#include "roi_bins.h"

namespace mv {

// Whether a scaled box side may have samples on `pixels`: a quick test that errs towards yes.
// Samples lie up to 0.5 before the box and 1 after it, and reach less than a pixel.
METAL_FUNC bool is_near(float a, float b, Range pixels, int size) {
  const float rounding = 1e-6f * abs(a) + 1e-6f * abs(b);
  return min(min(a, b) - 1.5f - rounding, float(size - 1)) <= float(pixels.first + pixels.count - 1) &&
         max(max(a + 1.0f, b) + 1.0f + rounding, 0.0f) >= float(pixels.first);
}

constant constexpr int SEARCH = 1024;  // RoIs at a time

// The whole threadgroup lists those of `count` RoIs that are near the patch and have an area in
// [from_area, to_area), and gets their number. No thread may still be reading an earlier list.
template <typename P>
METAL_FUNC int find_near(threadgroup ushort* nearby, threadgroup atomic_uint* found, P rois, int count, Patch patch,
                         int H, int W, float scale, float from_area, float to_area, int index, int threads) {
  if (index == 0) atomic_store_explicit(found, 0u, memory_order_relaxed);
  threadgroup_barrier(mem_flags::mem_threadgroup);
  for (int k = index; k < count; k += threads) {
    const auto roi = rois + k * 5;
    if (roi[0] != float(patch.image)) continue;
    if (is_near(roi[2] * scale, roi[4] * scale, patch.rows, H) & is_near(roi[1] * scale, roi[3] * scale, patch.columns, W) &
        (area(roi) >= from_area) & (area(roi) < to_area)) {
      nearby[atomic_fetch_add_explicit(found, 1u, memory_order_relaxed)] = ushort(k);
    }
  }
  threadgroup_barrier(mem_flags::mem_threadgroup);
  const int total = int(atomic_load_explicit(found, memory_order_relaxed));
  threadgroup_barrier(mem_flags::mem_threadgroup);
  return total;
}

// The bins that have any weight. Each has PIXELS weights, `pitch` after those of the one before.
template <int PIXELS>
METAL_FUNC Range users(const threadgroup float* weights, int bins, int pitch) {
  Range result = {0, 0};
  for (int p = 0; p < bins; ++p) {
    float sum = 0.0f;
    for (int i = 0; i < PIXELS; ++i) sum += weights[p * pitch + i];
    if (sum != 0.0f) extend(result, p);
  }
  return result;
}

// line[x] = the sum over `count` bins, `step` elements apart, of each times its weight for pixel x.
template <int COLUMNS, int V, typename P>
METAL_FUNC void sum_line(thread Pack<V>* line, P bins, int step, int count, const threadgroup float* weights) {
  for (int x = 0; x < COLUMNS; ++x) line[x] = filled<V>(0.0f);
#pragma unroll 1
  for (; count > 0; count -= 4, bins += 4 * step, weights += 4 * COLUMNS) {
    Pack<V> values[4];  // four reads are in flight together
    for (int j = 0; j < 4; ++j) {
      if (j < count) values[j] = load<V>(bins, j * step);
    }
    for (int j = 0; j < 4; ++j) {
      if (j >= count) break;
      for (int x = 0; x < COLUMNS; ++x) {
        const float weight = weights[j * COLUMNS + x];
        if (weight != 0.0f) accumulate(line[x], weight, values[j]);
      }
    }
  }
}

// One thread's V channels of a patch.
template <int ROWS, int COLUMNS, int V>
struct Sums {
  Pack<V> pixels[ROWS][COLUMNS];

  // Sums along a row of bins, as `sum_line` does, then hands that line to the rows of pixels.
  template <typename P>
  METAL_FUNC void add(P bins, int step, int count, const threadgroup float* down, const threadgroup float* across) thread {
    Pack<V> line[COLUMNS];
    sum_line<COLUMNS>(line, bins, step, count, across);
    for (int y = 0; y < ROWS; ++y) {
      const float weight = down[y];
      if (weight == 0.0f) continue;
      for (int x = 0; x < COLUMNS; ++x) accumulate(pixels[y][x], weight, line[x]);
    }
  }
};

}  // namespace mv
