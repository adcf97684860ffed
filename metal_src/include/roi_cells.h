// The whole pixels in the bins of roi_pool and ps_roi_pool. Forward and backward kernels share it.
#include "roi.h"

namespace mv {

// One axis of a box whose corners are rounded. Its bins hold whole pixels in [0, limit).
struct Cells {
  float start, bin;
  int limit;

  METAL_FUNC Range pixels(int p) const thread {
    const int first = clip(floor(float(p) * bin) + start, limit);
    const Range result = {first, clip(ceil(float(p + 1) * bin) + start, limit) - first};
    return result;
  }

  // Those of the box's `bins` that have a pixel in `range`.
  METAL_FUNC Range bins_on(Range range, int bins) const thread {
    Range result = {0, 0};
    for (int p = 0; p < bins; ++p) {
      if (common(pixels(p), range).count) extend(result, p);
    }
    return result;
  }
};

// `extra` is 1 for roi_pool, whose box includes both corners. A side that is not finite has no pixels.
METAL_FUNC Cells cells(float from, float to, float scale, int bins, int size, float extra = 1.0f) {
  const float start = round(product(from, scale)), length = round(product(to, scale)) - start;
  const Cells result = {start, max(length + extra, 1.0f) / float(bins), isfinite(length) ? size : 0};
  return result;
}

// An axis of ps_roi_pool, whose bins never reach the last row or column.
METAL_FUNC Cells sensitive_cells(float from, float to, float scale, int bins, int size) {
  return cells(from, to, scale, bins, size - 1, 0.0f);
}

// Writes the weight that the mean of bin p gives to each of `pixels`, and tells whether any has one.
METAL_FUNC bool spread(Cells axis, int p, Range pixels, threadgroup float* weights) {
  const Range own = axis.pixels(p);
  const float share = 1.0f / float(max(own.count, 1));
#pragma unroll 1
  for (int i = 0; i < pixels.count; ++i) weights[i] = uint(pixels.first + i - own.first) < uint(own.count) ? share : 0.0f;
  return common(own, pixels).count > 0;
}

// A bin of ps_roi_pool: its number, its first pixel y·W + x, its size, and the weight of each pixel.
struct Cell {
  int bin, first, rows, columns;
  float share;
};

struct Grid {
  Cells down, across;
  int PW, W;

  METAL_FUNC Cell cell(Tile tile, Place bin) const thread {
    const int row = tile.rows.first + bin.row, column = tile.columns.first + bin.column;
    const Range ys = down.pixels(row), xs = across.pixels(column);
    const Cell result = {row * PW + column, ys.first * W + xs.first, ys.count, xs.count,
                         1.0f / float(max(ys.count * xs.count, 1))};
    return result;
  }
};

// The bins of ps_roi_pool. They are empty unless `wanted`.
template <typename P>
METAL_FUNC Grid sensitive_grid(P roi, bool wanted, float scale, int PH, int PW, int H, int W) {
  const Grid result = {sensitive_cells(roi[2], roi[4], scale, PH, wanted ? H : 1),
                       sensitive_cells(roi[1], roi[3], scale, PW, W), PW, W};
  return result;
}

}  // namespace mv
