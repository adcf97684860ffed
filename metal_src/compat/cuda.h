// The Metal names that our kernels use, in CUDA. It follows common.h and MLX's own preamble.

#define METAL_FUNC __device__ __forceinline__

typedef __nv_bfloat16 bfloat;

#define threadgroup_position_in_grid blockIdx
#define threadgroups_per_grid gridDim
#define thread_position_in_threadgroup threadIdx
#define threads_per_threadgroup blockDim
#define thread_index_in_threadgroup (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z))
#define threads_per_simdgroup 32u
#define thread_index_in_simdgroup (thread_index_in_threadgroup % 32)
#define simdgroup_index_in_threadgroup (thread_index_in_threadgroup / 32)
#define simdgroups_per_threadgroup ((blockDim.x * blockDim.y * blockDim.z + 31) / 32)

METAL_FUNC void threadgroup_barrier(mem_flags) { __syncthreads(); }

template <typename To, typename From>
METAL_FUNC To as_type(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

template <typename T>
METAL_FUNC T clamp(T x, T low, T high) { return min(max(x, low), high); }
METAL_FUNC uint popcount(uint x) { return __popc(x); }

namespace fast {
METAL_FUNC float fmin(float a, float b) { return fminf(a, b); }
METAL_FUNC float fmax(float a, float b) { return fmaxf(a, b); }
}  // namespace fast

namespace precise {
METAL_FUNC float rsqrt(float x) { return rsqrtf(x); }
METAL_FUNC float sin(float x) { return sinf(x); }
}  // namespace precise

template <typename T>
METAL_FUNC T atomic_load_explicit(const T* p, memory_order) { return *(const volatile T*)p; }
template <typename T>
METAL_FUNC void atomic_store_explicit(T* p, T x, memory_order) { *(volatile T*)p = x; }
template <typename T>
METAL_FUNC T atomic_fetch_add_explicit(T* p, T x, memory_order) { return atomicAdd(p, x); }
template <typename T>
METAL_FUNC T atomic_exchange_explicit(T* p, T x, memory_order) { return atomicExch(p, x); }
template <typename T>
METAL_FUNC T atomic_fetch_xor_explicit(T* p, T x, memory_order) { return atomicXor(p, x); }

// All 32 threads of a SIMD group must make these calls together.
template <typename T>
METAL_FUNC T simd_shuffle_xor(T x, ushort mask) { return __shfl_xor_sync(~0u, x, mask); }
#define MV_SIMD_REDUCTION(name, combine)          \
  template <typename T>                           \
  METAL_FUNC T name(T a) {                        \
    for (ushort mask = 16; mask; mask >>= 1) {    \
      const T b = simd_shuffle_xor(a, mask);      \
      a = combine;                                \
    }                                             \
    return a;                                     \
  }
MV_SIMD_REDUCTION(simd_sum, a + b)
MV_SIMD_REDUCTION(simd_max, max(a, b))

// Threadgroup arrays live here so that both copies of a body (see _runtime/cuda.py) share them.
template <int ID, int BYTES>
METAL_FUNC void* shared_bytes() {
  __shared__ alignas(16) char bytes[BYTES];
  return bytes;
}

// Whether an input starts on 16 bytes, or is one of the tiny ones that MLX packs 8 bytes apart.
template <typename T, typename Sizes>
METAL_FUNC bool starts_aligned(const T* p, const Sizes& shape, int ndim) {
  if (ulong(p) % 16 == 0) return true;
  ulong bytes = sizeof(T);
#pragma unroll 1
  for (int i = 0; i < ndim; ++i) bytes *= shape[i];
  return bytes <= 8 && ulong(p) % 8 == 0;
}
