// The boxes of up to four images as one table of RoIs. A thread writes a row at a time.
// Groups: (inputs that count).
//
// @input    boxes0, boxes1, boxes2, boxes3  (L, 4) float32, each with its own L
// @output   rois                            (the sum of L, 5)
// @int      image0, image1, image2, image3  the image that each input belongs to
#include "roi.h"

const int part = threadgroup_position_in_grid.x;
const int count = mv::pick(part, boxes0_shape[0], boxes1_shape[0], boxes2_shape[0], boxes3_shape[0], 0);
const int first = (part > 0 ? boxes0_shape[0] : 0) + (part > 1 ? boxes1_shape[0] : 0) + (part > 2 ? boxes2_shape[0] : 0);
const float image = float(mv::pick(part, image0, image1, image2, image3, 0));

for (int i = thread_position_in_threadgroup.x; i < count; i += threads_per_threadgroup.x) {
  const auto roi = rois + long(first + i) * 5;
  roi[0] = image;
  for (int c = 0; c < 4; ++c) {
    // One box is in another address space than several, so no one pointer can stand for all inputs.
    const long at = long(i) * 4 + c;
    roi[1 + c] = part == 0 ? float(boxes0[at]) : part == 1 ? float(boxes1[at]) : part == 2 ? float(boxes2[at]) : float(boxes3[at]);
  }
}
