// The V channels that one thread works on, as float32 whatever their type in memory.
// P is any pointer type, since MLX passes small inputs as `constant` and others as `device`.
#include "basics.h"

namespace mv {

template <int V>
struct Pack {
  float item[V];
};

template <int V>
METAL_FUNC Pack<V> filled(float value) {
  Pack<V> pack;
  for (int v = 0; v < V; ++v) pack.item[v] = value;
  return pack;
}

// sum += weight·pack
template <int V>
METAL_FUNC void accumulate(thread Pack<V>& sum, float weight, Pack<V> pack) {
  for (int v = 0; v < V; ++v) sum.item[v] = fma(weight, pack.item[v], sum.item[v]);
}

// V elements that lie `step` apart, from p[at] on.
template <int V, typename P>
METAL_FUNC Pack<V> load_every(P p, int at, int step) {
  p += at;
  Pack<V> pack;
  for (int v = 0; v < V; ++v) pack.item[v] = float(p[v * step]);
  return pack;
}

template <typename T, int V, typename P>
METAL_FUNC void store_every(P p, int at, int step, Pack<V> pack) {
  p += at;
  for (int v = 0; v < V; ++v) p[v * step] = T(pack.item[v]);
}

template <int V, typename P>
METAL_FUNC void atomic_add_every(P p, int at, int step, Pack<V> pack) {
  p += at;
  for (int v = 0; v < V; ++v) atomic_add(p, v * step, pack.item[v]);
}

// V neighbouring elements in their own type, which must start a multiple of V elements into their array.
template <typename T, int V>
struct Items {
  T item[V];
};

template <typename T, int V, typename P>
METAL_FUNC Items<T, V> load_items(P p, int at) {
  p += at;
  Items<T, V> items;
  for (int v = 0; v < V; ++v) items.item[v] = p[v];
  return items;
}

template <typename T, int V, typename P>
METAL_FUNC void store_items(P p, int at, Items<T, V> items) {
  p += at;
  for (int v = 0; v < V; ++v) p[v] = items.item[v];
}

// The same as a pack. From any other place, use load_every and store_every with a step of 1.
template <int V, typename P>
METAL_FUNC Pack<V> load(P p, int at) {
  return load_every<V>(p, at, 1);
}

template <typename T, int V, typename P>
METAL_FUNC void store(P p, int at, Pack<V> pack) {
  store_every<T>(p, at, 1, pack);
}

}  // namespace mv
