// pack.h's loads and stores as single wide accesses, for buffers that start on 16 bytes.
// CUDA needs such an access to be aligned, so its compiler never merges the plain ones.

namespace mv {

template <int V>
struct Pack;
template <typename T, int V>
struct Items;

template <typename T, int V>
struct alignas(V & (V - 1) ? sizeof(T) : V * sizeof(T) < 16 ? V * sizeof(T) : 16) Wide {
  T item[V];
};

template <typename T, int V, typename Element>
METAL_FUNC Items<T, V> load_items(const Element* p, int at) {
  const Wide<T, V> wide = *(const Wide<T, V>*)(p + at);
  return as_type<Items<T, V>>(wide);
}

template <typename T, int V>
METAL_FUNC void store_items(T* p, int at, Items<T, V> items) {
  *(Wide<T, V>*)(p + at) = as_type<Wide<T, V>>(items);
}

template <int V, typename T>
METAL_FUNC Pack<V> load(const T* p, int at) {
  const Wide<T, V> wide = *(const Wide<T, V>*)(p + at);
  Pack<V> pack;
  for (int v = 0; v < V; ++v) pack.item[v] = float(wide.item[v]);
  return pack;
}

template <typename T, int V, typename Element>
METAL_FUNC void store(Element* p, int at, Pack<V> pack) {
  Wide<T, V> wide;
  for (int v = 0; v < V; ++v) wide.item[v] = T(pack.item[v]);
  *(Wide<T, V>*)(p + at) = wide;
}

}  // namespace mv
