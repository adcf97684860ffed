// What the kernels of every RoI op share: which image a RoI names, and who works on it.
#include "layout.h"
#include "ranges.h"

namespace mv {

// A threadgroup takes a tile of at most this many bins a side. ops/_rois.py has the same number.
constant constexpr int TILE_BINS = 16;

// The image that a RoI names, or one of these.
constant constexpr int PADDING = -1;
constant constexpr int NO_SUCH_IMAGE = -2;

METAL_FUNC int image_index(float index, int N) {
  const bool known = index >= -1.0f && index < float(N) && index == floor(index);
  return known ? int(index) : NO_SUCH_IMAGE;
}

// The nearest whole number in [0, last] at or below x.
METAL_FUNC int clip(float x, int last) { return min(int(clamp(x, 0.0f, min(float(last), 2147483520.0f))), last); }

// The area that picks a RoI's pyramid level. It is always finite, and −1 where there is none.
template <typename P>
METAL_FUNC float area(P roi) {
  const float signed_area = (roi[3] - roi[1]) * (roi[4] - roi[2]);
  return signed_area >= 0.0f ? min(signed_area, 3e38f) : -1.0f;
}

template <typename T>
METAL_FUNC T pick(int level, T a, T b, T c, T d, T e) {
  return level == 0 ? a : level == 1 ? b : level == 2 ? c : level == 3 ? d : e;
}

// Whether two pointers have one type, and so one address space. `like` is the second if so, else the first.
template <typename A, typename B>
METAL_FUNC bool alike(A, B) { return false; }
template <typename A>
METAL_FUNC bool alike(A, A) { return true; }
template <typename A, typename B>
METAL_FUNC A like(A a, B) { return a; }
template <typename A>
METAL_FUNC A like(A, A b) { return b; }

// A threadgroup's share of the work: some bins of one RoI, and a slab of channels.
struct Tile {
  int roi;
  Range rows, columns, channels;
  int bins, inverse;

  METAL_FUNC Place place(int bin) const thread { return mv::place(bin, columns.count, inverse); }

  // Where the tile starts in its RoI's result.
  template <typename L>
  METAL_FUNC int start(L pooled) const thread {
    return pooled.at(rows.first, columns.first, channels.first);
  }
};

METAL_FUNC Tile tile(uint3 group, int PH, int PW, int C, int tile_rows, int tile_columns, int slab) {
  const int down = ceil_div(PH, tile_rows), across = ceil_div(PW, tile_columns);
  const int band = int(group.x) / across;
  const Range rows = part(band % down, tile_rows, PH), columns = part(int(group.x) % across, tile_columns, PW);
  const Tile result = {band / down, rows, columns, part(int(group.y), slab, C),
                       rows.count * columns.count, reciprocal(columns.count)};
  return result;
}

// A threadgroup's share of a gradient, where it sums over RoIs first: some pixels of one image.
struct Patch {
  int image;
  Range rows, columns;
};

METAL_FUNC Patch patch(int index, int rows, int columns, int H, int W) {
  const int down = ceil_div(H, rows), across = ceil_div(W, columns), band = index / across;
  const Patch result = {band / down, part(band % down, rows, H), part(index % across, columns, W)};
  return result;
}

}  // namespace mv
