// The first pass of instance_norm over images too large for one threadgroup: the centre, sum and
// squares of each part's mv::Moments. Groups: see instance_norm.h.
//
// @input    input     (N, H, W, C), or channels first
// @output   partials  (3, N, parts, C) float32, or (3, N, C, parts)
// @template V
// @int      channels_first, slab
#include "instance_norm.h"

threadgroup float sums[4 * mv::GROUP_PACKS * V];

const int lane = thread_position_in_threadgroup.x, lanes = threads_per_threadgroup.x;
const mv::Share s =
    mv::share<V>(input_shape, channels_first, slab, threadgroup_position_in_grid, threadgroups_per_grid, lanes);
mv::warm<V>(input, s);

mv::total_moments<V>(sums, input, s, lane, lanes);
mv::write_part<V, 3>(partials, sums, s, lane, lanes);
