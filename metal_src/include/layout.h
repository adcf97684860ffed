// Addresses within one image, in either layout, and the threads that go with that layout.
#include "pack.h"

namespace mv {

// Elements from one row, column and channel to the next.
template <bool CHANNELS_FIRST>
struct Layout {
  int row, column, channel;

  METAL_FUNC int at(int y, int x, int c) const thread { return y * row + x * column + c * channel; }

  template <int V, typename P>
  METAL_FUNC Pack<V> load(P p, int at) const thread {
    return CHANNELS_FIRST ? mv::load_every<V>(p, at, channel) : mv::load<V>(p, at);
  }

  template <typename T, int V, typename P>
  METAL_FUNC void store(P p, int at, Pack<V> pack) const thread {
    if (CHANNELS_FIRST) {
      mv::store_every<T>(p, at, channel, pack);
    } else {
      mv::store<T>(p, at, pack);
    }
  }

  template <typename T, int V>
  METAL_FUNC void store_items(device T* p, int at, Items<T, V> items) const thread {
    if (!CHANNELS_FIRST) return mv::store_items(p, at, items);
    for (int v = 0; v < V; ++v) p[at + v * channel] = items.item[v];
  }
};

template <bool CHANNELS_FIRST>
METAL_FUNC Layout<CHANNELS_FIRST> layout(int H, int W, int C) {
  const Layout<CHANNELS_FIRST> planes = {W, 1, H * W};
  const Layout<CHANNELS_FIRST> pixels = {W * C, C, 1};
  return CHANNELS_FIRST ? planes : pixels;
}

// A thread's place in a 2-D threadgroup whose x axis follows memory: it runs over channels when
// they are last, and over pixels when they are first.
struct Lanes {
  int channel, channels;
  int pixel, pixels;
};

template <bool CHANNELS_FIRST>
METAL_FUNC Lanes lanes(uint3 position, uint3 size) {
  const Lanes planes = {int(position.y), int(size.y), int(position.x), int(size.x)};
  const Lanes pixels = {int(position.x), int(size.x), int(position.y), int(size.y)};
  return CHANNELS_FIRST ? planes : pixels;
}

}  // namespace mv
