// pack.h's loads and stores of neighbouring halves, by the x86 instructions that convert eight at once.
// GCC makes no use of them by itself. The bits are those of host.h's code, but for the payload of a NaN.
#ifdef __F16C__

namespace mv {

template <int V>
struct Pack;

typedef float EightFloats __attribute__((vector_size(32), aligned(4), may_alias));
typedef ushort EightHalves __attribute__((vector_size(16), aligned(2), may_alias));

template <int V>
METAL_FUNC Pack<V> load_every(const half* p, int at, int step) {
  p += at;
  Pack<V> pack;
  if (V % 8 == 0 && step == 1) {
    for (int v = 0; v < V; v += 8) {
      EightFloats floats;
      asm("vcvtph2ps %1, %0" : "=x"(floats) : "xm"(*(const EightHalves*)(p + v)));
      *(EightFloats*)(pack.item + v) = floats;
    }
  } else {
    for (int v = 0; v < V; ++v) pack.item[v] = float(p[v * step]);
  }
  return pack;
}

template <typename T, int V>
METAL_FUNC void store_every(half* p, int at, int step, Pack<V> pack) {
  p += at;
  if (V % 8 == 0 && step == 1) {
    for (int v = 0; v < V; v += 8) {
      EightHalves halves;
      asm("vcvtps2ph $0, %1, %0" : "=x"(halves) : "x"(*(const EightFloats*)(pack.item + v)));
      *(EightHalves*)(p + v) = halves;
    }
  } else {
    for (int v = 0; v < V; ++v) p[v * step] = half(pack.item[v]);
  }
}

}  // namespace mv
#endif
