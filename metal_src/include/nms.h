// What the NMS kernels share. ops/_suppression.py has the same numbers.
//
// Candidates are taken by falling score, a tile at a time. Bit b of a candidate's word w says that
// the tile's candidate 32·w + b comes earlier and overlaps it. Nearly all words are 0, so a tile's
// mask lists the others, in no set order, as entries (w, word).
#include "pack.h"

namespace mv {

constant constexpr int NMS_TILE = 8192;  // candidates in a tile, at most
constant constexpr int NMS_BLOCK = 256;  // and in a block, which the sweep takes at once
// The length of a list whose candidate has too low a score, or overlaps a box kept from an earlier tile.
constant constexpr int BEATEN = -1;

// Where candidate i has the length of its list. Entry k follows 1 + 2·k rows below, with w above the
// word. A row holds 32 candidates, which have room for all their words and 3 entries more.
METAL_FUNC int column(int i) { return i / 32 * (i / 32 + 8) * 32 + i % 32; }

struct Box {
  float x1, y1, x2, y2, area;
};

// An empty, inverted or non-finite box becomes one that overlaps nothing. A side is
// x2 − x1 + extra, where `extra` is 0 or 1.
template <typename P>
METAL_FUNC Box load_box(P boxes, int index, float extra) {
  const Pack<4> p = load<4>(boxes + long(index) * 4, 0);
  const float width = p.item[2] - p.item[0] + extra, height = p.item[3] - p.item[1] + extra;
  const Box box = {p.item[0], p.item[1], p.item[2], p.item[3], product(width, height)};
  const Box none = {0.0f, 0.0f, -2.0f, -2.0f, 0.0f};
  return width > 0.0f && height > 0.0f && isfinite(box.area) ? box : none;
}

// Whether the float32 IoU is above the threshold, without dividing. The quotient rounds to more
// than the threshold just if it exceeds threshold + half_step, and near there the fma is exact.
// Corners are finite, and with no rule for NaN a CPU takes a minimum in one instruction.
METAL_FUNC bool overlap(Box a, Box b, float extra, float threshold, float half_step) {
  const float width = fast::fmin(a.x2, b.x2) - fast::fmax(a.x1, b.x1) + extra;
  const float height = fast::fmin(a.y2, b.y2) - fast::fmax(a.y1, b.y1) + extra;
  const float shared = product(width > 0.0f ? width : 0.0f, height > 0.0f ? height : 0.0f);
  const float joint = a.area + b.area - shared;
  return fma(-threshold, joint, shared) > half_step * joint;
}

// A word with its lowest `count` bits set, for any count.
METAL_FUNC uint low_bits(int count) {
  return count >= 32 ? ~0u : (1u << max(count, 0)) - 1u;
}

METAL_FUNC void read_words(threadgroup atomic_uint* block, thread uint* words) {
  for (int w = 0; w < NMS_BLOCK / 32; ++w) words[w] = atomic_load_explicit(block + w, memory_order_relaxed);
}

// The set bits among the first `end` of a block.
METAL_FUNC int bits_before(const thread uint* words, int end) {
  int count = 0;
  for (int w = 0; w < NMS_BLOCK / 32; ++w) count += popcount(words[w] & low_bits(end - 32 * w));
  return count;
}

}  // namespace mv
