// The transpose of paste_masks.metal. A threadgroup takes one row of a mask, and a SIMD group sums
// the pixels that one of its cells reaches.
// Groups: (K × M). Threads: whole SIMD groups.
//
// @input    cotangent  (K, H, W)
// @input    boxes      (K, 4)
// @output   gradient   (K, M, M)
// @template T
// @int      M, padding
#include "long_sum.h"
#include "paste.h"

const int H = cotangent_shape[1], W = cotangent_shape[2];
const int k = int(threadgroup_position_in_grid.x) / M, i = int(threadgroup_position_in_grid.x) % M;
const int lane = thread_index_in_simdgroup, lanes = threads_per_simdgroup;
const auto image = cotangent + long(k) * (H * W);
const auto box = boxes + long(k) * 4;
const mv::Placement across = mv::placement(box[0], box[2], M, padding, W);
const mv::Placement down = mv::placement(box[1], box[3], M, padding, H);
const int top = mv::first_pixel(down, i - 1), bottom = mv::first_pixel(down, i + 1);
gradient += long(threadgroup_position_in_grid.x) * M;

for (int j = simdgroup_index_in_threadgroup; j < M; j += int(simdgroups_per_threadgroup)) {
  const int left = mv::first_pixel(across, j - 1), right = mv::first_pixel(across, j + 1);
  mv::LongSum<1> own = {};
  for (int x = left + lane; x < right; x += lanes) {
    const float share = mv::weight(mv::blend(across, x), j);
    for (int y = top; y < bottom;) {
      float column = 0.0f;
      for (const int end = y + min(bottom - y, mv::PART_TERMS); y < end; ++y) {
        column += mv::weight(mv::blend(down, y), i) * float(image[y * W + x]);
      }
      own.part.item[0] += share * column;
      own.carry();
    }
  }
  const float sum = simd_sum(own.total.item[0]);
  if (lane == 0) gradient[j] = T(sum);
}
