// A threadgroup of one thread: cooperative loops become plain loops, and barriers vanish.
// It follows host.h.

constexpr uint3 thread_position_in_threadgroup = {0, 0, 0};
constexpr uint3 threads_per_threadgroup = {1, 1, 1};
constexpr uint thread_index_in_threadgroup = 0;
constexpr uint threads_per_simdgroup = 1;
constexpr uint thread_index_in_simdgroup = 0;
constexpr uint simdgroup_index_in_threadgroup = 0;
constexpr uint simdgroups_per_threadgroup = 1;

#define MV_PREFETCH __builtin_prefetch

METAL_FUNC void threadgroup_barrier(mem_flags) {}

template <typename T>
METAL_FUNC T simd_shuffle_xor(T x, ushort) { return x; }
template <typename T>
METAL_FUNC T simd_sum(T x) { return x; }
template <typename T>
METAL_FUNC T simd_max(T x) { return x; }
