namespace mv {

// a·b, rounded before anything is added to it. Compilers fuse a plain product into the next sum,
// each in its own way, which matters wherever a floor or a threshold follows. They cannot fuse
// this, nor turn it back into a product, since it gives +0 where the product gives −0.
METAL_FUNC float product(float a, float b) { return fma(a, b, 0.0f); }

METAL_FUNC int ceil_div(int a, int b) { return a / b + (a % b > 0); }

// Asks for memory that will soon be read. A GPU has other threads to run while it waits, and does nothing.
template <typename P>
METAL_FUNC void prefetch(P p) {
#ifdef MV_PREFETCH
  MV_PREFETCH(p);
#endif
}

template <typename P>
METAL_FUNC void atomic_add(P p, int at, float value) {
  atomic_fetch_add_explicit(p + at, value, memory_order_relaxed);
}

}  // namespace mv
