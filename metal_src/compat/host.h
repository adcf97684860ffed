// The Metal types and functions that our kernels use, in host C++. It follows common.h, and
// includes no standard header, which would triple the time to compile a kernel.

#ifdef __OPTIMIZE__
#define METAL_FUNC inline __attribute__((always_inline))
#else
#define METAL_FUNC inline
#endif

struct uint3 {
  uint x, y, z;
};

// A buffer on its way to a typed parameter.
struct Untyped {
  void* data;
  template <typename T>
  operator T*() const { return static_cast<T*>(data); }
};

namespace metal {

template <typename To, typename From>
METAL_FUNC To as_type(From from) { return __builtin_bit_cast(To, from); }

// Both 16-bit floats convert by branch-free integer code, which every compiler can vectorise.
// Both round to nearest, ties to even.
struct half {
  ushort bits;

  half() = default;
  METAL_FUNC explicit half(float x) {
    const uint all = as_type<uint>(x), size = all & 0x7fffffff;
    const uint normal = (size - (112u << 23) + 0xfff + (size >> 13 & 1)) >> 13;
    // The last bit of 0.5f is worth the smallest half, so this sum does the rounding.
    const uint subnormal = as_type<uint>(as_type<float>(size) + 0.5f) - as_type<uint>(0.5f);
    const uint special = size > 0x7f800000 ? 0x7e00 : 0x7c00;
    bits = (all >> 16 & 0x8000) | (size >= 143u << 23 ? special : size < 113u << 23 ? subnormal : normal);
  }
  METAL_FUNC operator float() const {
    const uint size = bits & 0x7fff;
    const uint normal = (size << 13) + (size >= 0x7c00 ? 224u << 23 : 112u << 23);
    const uint subnormal = as_type<uint>(float(int(size)) * 0x1p-24f);
    return as_type<float>(uint(bits & 0x8000) << 16 | (size < 0x400 ? subnormal : normal));
  }
};

struct bfloat {
  ushort bits;

  bfloat() = default;
  METAL_FUNC explicit bfloat(float x) {
    const uint all = as_type<uint>(x);
    bits = x != x ? 0x7fc0 : (all + 0x7fff + (all >> 16 & 1)) >> 16;
  }
  METAL_FUNC operator float() const { return as_type<float>(uint(bits) << 16); }
};

// As in Metal, both arguments have one type, and a number wins over NaN. With a constant b, each
// is one instruction. Between +0 and −0, either may win.
template <typename T>
METAL_FUNC T min(T a, T b) { return (a < b) | (b != b) ? a : b; }
template <typename T>
METAL_FUNC T max(T a, T b) { return (a > b) | (b != b) ? a : b; }
template <typename T>
METAL_FUNC T clamp(T x, T low, T high) { return min(max(x, low), high); }

METAL_FUNC int abs(int x) { return x < 0 ? -x : x; }
METAL_FUNC float abs(float x) { return __builtin_fabsf(x); }
METAL_FUNC float ceil(float x) { return __builtin_ceilf(x); }
METAL_FUNC float floor(float x) { return __builtin_floorf(x); }
METAL_FUNC float rint(float x) { return __builtin_rintf(x); }
METAL_FUNC float round(float x) { return __builtin_roundf(x); }
METAL_FUNC float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
METAL_FUNC bool isnan(float x) { return x != x; }
METAL_FUNC bool isfinite(float x) { return abs(x) < __builtin_inff(); }
METAL_FUNC uint popcount(uint x) { return __builtin_popcount(x); }

namespace fast {  // for finite numbers
METAL_FUNC float fmin(float a, float b) { return a < b ? a : b; }
METAL_FUNC float fmax(float a, float b) { return a > b ? a : b; }
}  // namespace fast

namespace precise {
METAL_FUNC float rsqrt(float x) { return 1 / __builtin_sqrtf(x); }
METAL_FUNC float sin(float x) { return __builtin_sinf(x); }
}  // namespace precise

// No two cores touch the same element, so atomics are plain accesses.
template <typename T>
METAL_FUNC T atomic_load_explicit(const T* p, memory_order) { return *p; }
template <typename T>
METAL_FUNC void atomic_store_explicit(T* p, T x, memory_order) { *p = x; }
template <typename T>
METAL_FUNC T atomic_fetch_add_explicit(T* p, T x, memory_order) {
  const T old = *p;
  *p = old + x;
  return old;
}
template <typename T>
METAL_FUNC T atomic_exchange_explicit(T* p, T x, memory_order) {
  const T old = *p;
  *p = x;
  return old;
}
template <typename T>
METAL_FUNC T atomic_fetch_xor_explicit(T* p, T x, memory_order) { return (*p ^= x) ^ x; }

}  // namespace metal

using namespace metal;
