// The geometry that unfold and fold share. Both walk a block of a 3-D array with 3-D threadgroups:
// x runs over the elements of a pixel or window, y over columns and z over rows.
// Groups: (N × blocks).
#include "layout.h"

namespace mv {

// One axis of the sliding window.
struct Slide {
  int size, taps, dilation, padding, stride;

  METAL_FUNC int windows() const thread { return (size + 2 * padding - dilation * (taps - 1) - 1) / stride + 1; }
  METAL_FUNC int pixel(int window, int tap) const thread { return window * stride + tap * dilation - padding; }
};

// One image's columns, addressed like an image: a row is a window, and a column is a tap.
template <bool CHANNELS_FIRST>
METAL_FUNC Layout<CHANNELS_FIRST> columns(int windows, int taps, int C) {
  const Layout<CHANNELS_FIRST> planes = {1, windows, taps * windows};
  const Layout<CHANNELS_FIRST> pixels = {taps * C, C, 1};
  return CHANNELS_FIRST ? planes : pixels;
}

struct Extent {
  int first, count;

  METAL_FUNC int end() const thread { return first + count; }
};

// Takes one axis's block from a group's index, and leaves the index of the slower axes.
METAL_FUNC Extent next_extent(thread int& index, int block, int size) {
  const int blocks = ceil_div(size, block), first = index % blocks * block;
  index /= blocks;
  const Extent extent = {first, min(block, size - first)};
  return extent;
}

// The (window, tap) pairs that cover a pixel form an arithmetic progression, and so do their
// places in the columns.
struct Cover {
  int first, step, count;
};

METAL_FUNC Cover cover(Slide slide, int pixel, int window_step, int tap_step) {
  Cover result = {0, 0, 0};
  const int reach = pixel + slide.padding, span = (slide.taps - 1) * slide.dilation;
  const int last = min(reach / slide.stride, slide.windows() - 1);
  for (int window = ceil_div(max(reach - span, 0), slide.stride); window <= last; ++window) {
    const int within = reach - window * slide.stride;
    if (within % slide.dilation) continue;
    const int at = window * window_step + within / slide.dilation * tap_step;
    if (result.count == 0) result.first = at;
    if (result.count == 1) result.step = at - result.first;
    ++result.count;
  }
  return result;
}

}  // namespace mv
