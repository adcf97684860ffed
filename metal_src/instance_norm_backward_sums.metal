// The first pass of instance_norm's gradient over images too large for one threadgroup: the sums
// of mv::sum_gradients over each part. Groups: see instance_norm.h.
//
// @input    input                 (N, H, W, C), or channels first
// @input    weight, bias, slopes  each (C) or (1)
// @input    statistics            (N, 3, C), from the forward pass
// @input    cotangent             like input
// @output   partials              (3, N, parts, C) float32, or (3, N, C, parts)
// @template V
// @int      channels_first, slab
#include "instance_norm.h"

threadgroup float sums[3 * mv::GROUP_PACKS * V];

const int lane = thread_position_in_threadgroup.x, lanes = threads_per_threadgroup.x;
const mv::Share s =
    mv::share<V>(input_shape, channels_first, slab, threadgroup_position_in_grid, threadgroups_per_grid, lanes);
mv::warm<V>(input, s);
mv::warm<V>(cotangent, s);

for (int slot = lane * V; slot < s.slots.count; slot += lanes * V) {
  const auto known = mv::read_statistics<V>(statistics, s, slot);
  const auto layer = mv::layer(known, s, slot, weight, weight_shape, bias, bias_shape, slopes, slopes_shape);
  mv::sum_gradients(sums, input, cotangent, s, slot, known, layer);
}
mv::total<V, 3>(sums, s.slots, lane, lanes);
mv::write_part<V, 3>(partials, sums, s, lane, lanes);
