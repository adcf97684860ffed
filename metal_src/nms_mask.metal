// Writes the mask of one tile (see nms.h). A threadgroup takes `per_group` candidates, and stages
// their rivals: first the boxes kept from earlier tiles, then the tile's own earlier candidates.
// A thread compares one candidate with 32 of them at a time.
// Groups: (B × ⌈size / per_group⌉). Threads: (candidates, words).
//
// @input    boxes           (B, N, 4)
// @input    scores, labels  (B, N)
// @input    order           (B, N), the indices by falling score
// @input    kept            (B × limit), the boxes kept from earlier tiles
// @input    count           (B), how many they are; the first tile reads neither
// @output   mask            (B, mask_words) uint32; its lists are empty once `limit` boxes are kept
// @template Label, LABELLED
// @int      start, size     the tile's candidates
// @int      per_group       at most NMS_BLOCK
// @int      mask_words, limit, filtered
// @float    iou_threshold, score_threshold, extra
// @float    half_step       half the distance from iou_threshold to the next float32
#include "nms.h"

constexpr int RIVALS = 1024;
threadgroup float rivals[5][RIVALS];
threadgroup Label rival_labels[LABELLED ? RIVALS : 1];
threadgroup atomic_int lengths[mv::NMS_BLOCK];

// The last candidates have the most rivals, so they start first.
const int parts = mv::ceil_div(size, per_group), batch = int(threadgroup_position_in_grid.x) / parts;
const int first = (parts - 1 - int(threadgroup_position_in_grid.x) % parts) * per_group;
const int members = min(per_group, size - first), found = start ? count[batch] : 0;
const int x = thread_position_in_threadgroup.x, xs = threads_per_threadgroup.x;
const int y = thread_position_in_threadgroup.y, ys = threads_per_threadgroup.y;
const int lane = thread_index_in_threadgroup, lanes = xs * ys;

const long base = long(batch) * order_shape[1];
const auto candidates = order + base + start;
const auto winners = kept + long(batch) * (start ? limit : 0);
mask += long(batch) * mask_words;

for (int i = lane; i < members; i += lanes) {
  const bool low = filtered && !(scores[base + candidates[first + i]] > score_threshold);
  atomic_store_explicit(&lengths[i], low ? mv::BEATEN : 0, memory_order_relaxed);
}
const bool wanted = found < limit && (!filtered || scores[base + candidates[first]] > score_threshold);

for (int set = -mv::ceil_div(found, RIVALS) * RIVALS; wanted && set < first + members - 1; set += RIVALS) {
  // Places past the end repeat the last box: that changes no cull, and is masked off in the tile.
  const bool culling = set < 0;
  const int from = culling ? -set - RIVALS : set, total = culling ? found : first + members;
  const int words = mv::ceil_div(min(total - from, RIVALS), 32);
#pragma unroll 4
  for (int j = lane; j < 32 * words; j += lanes) {
    const int place = min(from + j, total - 1), index = culling ? winners[place] : candidates[place];
    const mv::Box box = mv::load_box(boxes + base * 4, index, extra);
    rivals[0][j] = box.x1;
    rivals[1][j] = box.y1;
    rivals[2][j] = box.x2;
    rivals[3][j] = box.y2;
    rivals[4][j] = box.area;
    if (LABELLED) rival_labels[j] = labels[base + index];
  }
  threadgroup_barrier(mem_flags::mem_threadgroup);

  for (int i = x; i < members; i += xs) {
    const int index = candidates[first + i];
    const mv::Box box = mv::load_box(boxes + base * 4, index, extra);
    const Label label = labels[LABELLED ? base + index : 0];
    for (int w = y; w < words && atomic_load_explicit(&lengths[i], memory_order_relaxed) >= 0; w += ys) {
      uint word = 0;
      for (int bit = 0; bit < 32; ++bit) {
        const int j = 32 * w + bit;
        const mv::Box rival = {rivals[0][j], rivals[1][j], rivals[2][j], rivals[3][j], rivals[4][j]};
        const bool same = !LABELLED || rival_labels[LABELLED ? j : 0] == label;
        word |= uint(same & mv::overlap(rival, box, extra, iou_threshold, half_step)) << bit;
      }
      if (culling) {
        if (word) atomic_store_explicit(&lengths[i], mv::BEATEN, memory_order_relaxed);
      } else if ((word &= mv::low_bits(first + i - set - 32 * w)) != 0) {
        const int entry = mv::column(first + i) + 64 * atomic_fetch_add_explicit(&lengths[i], 1, memory_order_relaxed);
        mask[entry + 32] = uint(set / 32 + w);
        mask[entry + 64] = word;
      }
    }
  }
  threadgroup_barrier(mem_flags::mem_threadgroup);
}

for (int i = lane; i < members; i += lanes) {
  mask[mv::column(first + i)] = uint(atomic_load_explicit(&lengths[i], memory_order_relaxed));
}
