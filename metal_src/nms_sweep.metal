// Reduces the mask of one tile (see nms.h), and appends the survivors to the kept boxes.
// A candidate is kept if no kept one overlaps it. One threadgroup takes NMS_BLOCK candidates at a
// time, a thread each, and applies that rule until nothing changes. Only the greedy result is
// stable, and it takes as many rounds as the block's longest chain of overlaps: usually 2 or 3.
// Groups: (B).
//
// @input  mask       (B, words)
// @input  order      (B, N), the indices by falling score
// @input  kept       (B × limit), the boxes kept from earlier tiles
// @input  count      (B), how many they are; the first tile reads neither
// @output new_kept   (B × limit) int32, padded with −1. Unless `padded`, B is 1, and the array is
//                    as long as the candidates so far and is written as far as the count.
// @output new_count  (B) int32
// @int    start, size, limit, padded
#include "nms.h"

constexpr int WORDS = mv::NMS_BLOCK / 32, READS = 4;  // of entries, in flight together
threadgroup atomic_uint keep[mv::NMS_TILE / 32];
threadgroup uint inside[WORDS][mv::NMS_BLOCK];  // each candidate's words for this block
threadgroup int names[mv::NMS_BLOCK];           // its index among the boxes
threadgroup bool contested[mv::NMS_BLOCK];      // whether its fate hangs on this block
threadgroup atomic_int last_change[1];

const int batch = threadgroup_position_in_grid.x;
const int lane = thread_position_in_threadgroup.x, lanes = threads_per_threadgroup.x;
const auto tile = mask + long(batch) * mask_shape[1];
const auto candidates = order + long(batch) * order_shape[1] + start;
new_kept += long(batch) * limit;

int found = start ? count[batch] : 0, step = 0;
#pragma unroll 8
for (int i = lane; i < found; i += lanes) new_kept[i] = kept[long(batch) * limit + i];
for (int w = lane; w < mv::NMS_TILE / 32; w += lanes) atomic_store_explicit(&keep[w], 0u, memory_order_relaxed);
if (lane == 0) atomic_store_explicit(&last_change[0], 0, memory_order_relaxed);
threadgroup_barrier(mem_flags::mem_threadgroup);

for (int first = 0; first < size && found < limit; first += mv::NMS_BLOCK) {
  const int members = min(mv::NMS_BLOCK, size - first), own = first / 32;
  uint words[WORDS];

  // Keep, for now, whatever no earlier block or tile rules out. Entries past the end are dropped.
  ++step;
  for (int i = lane; i < members; i += lanes) {
    auto list = tile + mv::column(first + i);
    const int length = int(list[0]), name = candidates[first + i];
    uint beaten = length < 0, rivals = 0;
    for (int w = 0; w < WORDS; ++w) inside[w][i] = 0;
    int k = 0;
    do {
      uint entries[2 * READS];
      for (int r = 0; r < 2 * READS; ++r) entries[r] = list[32 + 32 * r];
      for (int r = 0; r < READS; ++r, ++k, list += 64) {
        const uint listed = uint((k - length) >> 31), word = entries[2 * r + 1] & listed;
        const int w = int(entries[2 * r] & listed);
        if (w < own) beaten |= word & atomic_load_explicit(&keep[w], memory_order_relaxed);
        if (w >= own && word) inside[w - own][i] = rivals = word;
      }
    } while (k < length && !beaten);
    names[i] = name;
    contested[i] = !beaten && rivals;
    if (!beaten) atomic_fetch_xor_explicit(&keep[own + i / 32], 1u << (i % 32), memory_order_relaxed);
    if (!beaten && rivals) atomic_store_explicit(&last_change[0], step, memory_order_relaxed);
  }

  // Settle the block. Every round fixes at least one more candidate for good.
  for (int pass = 0; pass <= members; ++pass) {
    threadgroup_barrier(mem_flags::mem_threadgroup);
    const bool changed = atomic_load_explicit(&last_change[0], memory_order_relaxed) == step;
    threadgroup_barrier(mem_flags::mem_threadgroup);
    if (!changed) break;
    ++step;
    for (int i = lane; i < members; i += lanes) {
      if (!contested[i]) continue;
      mv::read_words(&keep[own], words);
      uint beaten = 0;
      for (int w = 0; w < WORDS; ++w) beaten |= inside[w][i] & words[w];
      const uint bit = 1u << (i % 32), word = atomic_load_explicit(&keep[own + i / 32], memory_order_relaxed);
      if ((beaten == 0) == ((word & bit) != 0)) continue;
      atomic_fetch_xor_explicit(&keep[own + i / 32], bit, memory_order_relaxed);
      atomic_store_explicit(&last_change[0], step, memory_order_relaxed);
    }
  }

  // Append its survivors.
  mv::read_words(&keep[own], words);
  for (int i = lane; i < members; i += lanes) {
    if (!(atomic_load_explicit(&keep[own + i / 32], memory_order_relaxed) >> (i % 32) & 1u)) continue;
    const int place = found + mv::bits_before(words, i);
    if (place < limit) new_kept[place] = names[i];
  }
  found = min(found + mv::bits_before(words, members), limit);
}

for (int i = found + lane; padded && i < limit; i += lanes) new_kept[i] = -1;
if (lane == 0) new_count[batch] = found;
