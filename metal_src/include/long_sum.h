// A float32 sum of any number of terms. A plain one is 1% off after a million, and then stops growing.
#include "pack.h"

namespace mv {

constant constexpr int PART_TERMS = 64;

// Add terms to `part`, and carry after every PART_TERMS of them or so, and after the last.
template <int V>
struct LongSum {
  Pack<V> total, part;

  // What rounding keeps out of the total stays in the part, as in Kahan's summation.
  METAL_FUNC void carry() thread {
    for (int v = 0; v < V; ++v) {
      const float next = total.item[v] + part.item[v];
      part.item[v] = isfinite(next) ? part.item[v] - (next - total.item[v]) : 0.0f;
      total.item[v] = next;
    }
  }
};

}  // namespace mv
