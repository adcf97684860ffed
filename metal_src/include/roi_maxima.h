// The search for the maxima of a bin of roi_pool. It goes through the pixels backwards, so that one
// comparison keeps the first maximum and skips NaN.
#include "roi_cells.h"

namespace mv {

template <int V>
struct Maxima {
  Pack<V> values;
  int places[V];  // y·W + x, or −1

  // Takes in the N pixels before `end`. With N fixed, their reads are in flight together.
  template <int N, typename L, typename P>
  METAL_FUNC void take(L map, P image, int end) thread {
    Pack<V> pixels[N];
    for (int r = 0; r < N; ++r) pixels[r] = map.template load<V>(image, map.at(0, end - 1 - r, 0));
    for (int v = 0; v < V; ++v) {
      float most = values.item[v];
      int place = places[v];
      for (int r = 0; r < N; ++r) {
        place = pixels[r].item[v] >= most ? end - 1 - r : place;
        most = pixels[r].item[v] >= most ? pixels[r].item[v] : most;
      }
      values.item[v] = most;
      places[v] = place;
    }
  }
};

template <int V>
METAL_FUNC Maxima<V> no_maxima() {
  Maxima<V> none;
  none.values = filled<V>(-INFINITY);
  for (int v = 0; v < V; ++v) none.places[v] = -1;
  return none;
}

}  // namespace mv
