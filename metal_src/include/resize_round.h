// How sums become bytes.
#include "pack.h"

namespace mv {
namespace resize {

// As `Rounding` in ops/_resize_launch.py. Pillow rounds after each pass, and its fixed-point weights
// send a tie either way. BETWEEN_PASSES leaves ties as they are, half a level from both of its
// choices: a whole level's difference could grow to two in the next pass.
enum Rounding { UNROUNDED, TO_EVEN, AS_PILLOW, BETWEEN_PASSES };

template <int ROUNDING>
METAL_FUNC float rounded(float sum) {
  if (ROUNDING == UNROUNDED) return sum;
  const float whole = ROUNDING == TO_EVEN ? rint(sum) : floor(sum + 0.5f);
  const float level = ROUNDING == BETWEEN_PASSES && abs(whole - sum) > 0.499f ? sum : whole;
  return level > 0.0f ? (level < 255.0f ? level : 255.0f) : 0.0f;
}

template <int ROUNDING, int V>
METAL_FUNC Pack<V> rounded(Pack<V> pack) {
  for (int v = 0; v < V; ++v) pack.item[v] = rounded<ROUNDING>(pack.item[v]);
  return pack;
}

}  // namespace resize
}  // namespace mv
