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

// Each block of a mask has a column for each candidate: its list's length, then room for an entry
// for every word up to the block's end.
struct Mask {
  int pitch;  // from one row to the next

  METAL_FUNC int length(int i) const thread {
    const int block = i / NMS_BLOCK;
    return block * (1 + (block + 1) * (NMS_BLOCK / 32)) * pitch + i % NMS_BLOCK;
  }

  // Where entry k has its w. The word is in the next row.
  METAL_FUNC int entry(int i, int k) const thread { return length(i) + (1 + 2 * k) * pitch; }
};

struct Box {
  float x1, y1, x2, y2, area;
};

// An empty, inverted or non-finite box becomes one that overlaps nothing. A side is
// x2 − x1 + extra.
template <typename P>
METAL_FUNC Box load_box(P boxes, int index, float extra) {
  const Pack<4> p = load<4>(boxes + long(index) * 4, 0);
  const float width = p.item[2] - p.item[0] + extra, height = p.item[3] - p.item[1] + extra;
  const Box box = {p.item[0], p.item[1], p.item[2], p.item[3], product(width, height)};
  const Box none = {INFINITY, INFINITY, -INFINITY, -INFINITY, 0.0f};
  return width > 0.0f && height > 0.0f && isfinite(box.area) ? box : none;
}

// Boxes hold no NaN, and without its rule for NaN a CPU needs one instruction for each of these.
METAL_FUNC float lesser(float a, float b) { return a < b ? a : b; }
METAL_FUNC float greater(float a, float b) { return a > b ? a : b; }

// Whether the float32 IoU is above the threshold, without dividing. The quotient rounds to more
// than the threshold just if it exceeds threshold + half_step, and near there the fma is exact.
METAL_FUNC bool overlap(Box a, Box b, float extra, float threshold, float half_step) {
  const float width = lesser(a.x2, b.x2) - greater(a.x1, b.x1) + extra;
  const float height = lesser(a.y2, b.y2) - greater(a.y1, b.y1) + extra;
  const float shared = product(greater(width, 0.0f), greater(height, 0.0f));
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
