// As much of Metal 3.1 as our kernels use, declared for clang's C++ for OpenCL mode, which has the
// same four address spaces. Add a name only with the signature that Apple's specification gives it.

#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define device __global
#define threadgroup __local
#define thread __private
// Metal's other keywords: like `kernel`, they cannot name anything.
#define vertex __kernel
#define fragment __kernel
// OpenCL's keywords and types that Metal lacks, or defines otherwise.
#define global global_
#define local local_
#define generic generic_
#define pipe pipe_
#define atomic_int atomic_int_
#define atomic_uint atomic_uint_

#define METAL_FUNC inline
#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")

typedef unsigned char uchar, uint8_t;
typedef unsigned short ushort, uint16_t;
typedef unsigned int uint, uint32_t;
typedef unsigned long ulong, uint64_t, size_t;
typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long int64_t;
typedef __bf16 bfloat;
typedef uint uint3 __attribute__((ext_vector_type(3)));

namespace metal {

template <bool, typename T = void>
struct enable_if {};
template <typename T>
struct enable_if<true, T> { typedef T type; };
// A template parameter that admits only the types `Allowed`.
template <typename T, typename... Allowed>
using one_of = typename enable_if<(__is_same(T, Allowed) || ...), int>::type;

// Overloads, not templates, as in Metal: a call with mixed types is ambiguous.
#define FLOAT_MATH(T)                                                              \
  T abs(T); T ceil(T); T floor(T); T rint(T); T round(T);                          \
  T fma(T, T, T); T min(T, T); T max(T, T); T clamp(T, T, T);                      \
  bool isnan(T); bool isfinite(T);
#define INTEGER_MATH(T) T abs(T); T popcount(T); T min(T, T); T max(T, T); T clamp(T, T, T);
FLOAT_MATH(half) FLOAT_MATH(float)
INTEGER_MATH(short) INTEGER_MATH(ushort) INTEGER_MATH(int) INTEGER_MATH(uint)
INTEGER_MATH(long) INTEGER_MATH(ulong)

namespace fast {
float fmin(float, float); float fmax(float, float);
}  // namespace fast

// The bare names may be the fast variants, so they are left out.
namespace precise {
float rsqrt(float); float sin(float);
}  // namespace precise

// The other flags would leave threadgroup memory unordered, which no other back end would show.
enum class mem_flags { mem_threadgroup };
void threadgroup_barrier(mem_flags);

// Any other argument would bind to MLX's bfloat overloads, and lose bits.
#define SIMD(name, ...)                                                       \
  template <typename T, one_of<T, int, uint, float> = 0> T name(T, ##__VA_ARGS__); \
  template <typename T, one_of<T, bool, long, ulong, bfloat> = 0> void name(T, ##__VA_ARGS__) = delete;
SIMD(simd_sum) SIMD(simd_max) SIMD(simd_shuffle_xor, ushort)

enum memory_order { memory_order_relaxed };
template <typename T>
struct atomic {
  atomic() = default;
  atomic(const atomic&) = delete;
  void operator=(const atomic&) = delete;

 private:
  T value;
};
typedef atomic<int> atomic_int;
typedef atomic<uint> atomic_uint;

#define ATOMICS(space, ...)                                                         \
  template <typename T, one_of<T, __VA_ARGS__> = 0>                                 \
  T atomic_load_explicit(const volatile space atomic<T>*, memory_order);            \
  template <typename T, one_of<T, __VA_ARGS__> = 0>                                 \
  void atomic_store_explicit(volatile space atomic<T>*, T, memory_order);           \
  template <typename T, one_of<T, __VA_ARGS__> = 0>                                 \
  T atomic_fetch_add_explicit(volatile space atomic<T>*, T, memory_order);          \
  template <typename T, one_of<T, __VA_ARGS__> = 0>                                 \
  T atomic_exchange_explicit(volatile space atomic<T>*, T, memory_order);           \
  template <typename T, one_of<T, int, uint> = 0>                                   \
  T atomic_fetch_xor_explicit(volatile space atomic<T>*, T, memory_order);
ATOMICS(device, int, uint, float)
ATOMICS(threadgroup, int, uint)

}  // namespace metal

template <typename To, typename From, typename = typename metal::enable_if<sizeof(To) == sizeof(From)>::type>
To as_type(From);

// What MLX's preamble adds that a kernel's signature needs.
using namespace metal;
typedef half float16_t;
typedef bfloat bfloat16_t;
