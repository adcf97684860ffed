// Chains of a tile's taps in threadgroup memory, one for each hash of the pixel that they touch.
#include "sampling_taps.h"

namespace mv {
namespace sampling {

constant constexpr int END = -1;

struct Chains {
  threadgroup atomic_int* heads;  // for each hash, the first tap
  threadgroup short* links;       // for each tap, the next
  threadgroup short* used;        // the hashes that have any tap
  threadgroup atomic_int* count;  // and how many those are

  // By the whole threadgroup. A barrier must follow.
  METAL_FUNC void clear(int index, int threads) const thread {
    for (int i = index; i < HASHES; i += threads) atomic_store_explicit(&heads[i], END, memory_order_relaxed);
    if (index == 0) atomic_store_explicit(count, 0, memory_order_relaxed);
  }

  METAL_FUNC void add(int tap, int hash) const thread {
    const int next = atomic_exchange_explicit(&heads[hash], tap, memory_order_relaxed);
    links[tap] = short(next);
    if (next == END) used[atomic_fetch_add_explicit(count, 1, memory_order_relaxed)] = short(hash);
  }
};

}  // namespace sampling
}  // namespace mv
