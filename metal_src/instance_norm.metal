// Instance normalisation and PReLU. A threadgroup totals the moments of its channels, then each
// thread normalises V slots at every step through the group's part. Groups: see instance_norm.h.
//
// @input    input                 (N, H, W, C), or channels first
// @input    weight, bias, slopes  each (C) or (1)
// @input    partials              from instance_norm_moments; not read if there is one part
// @output   out                   like input
// @output   statistics            (N, 3, C) float32: see mv::Statistics
// @template T, V
// @int      channels_first, slab
// @float    eps
#include "reversed.h"
#include "instance_norm.h"

threadgroup float sums[4 * mv::GROUP_PACKS * V];

const int lane = thread_position_in_threadgroup.x, lanes = threads_per_threadgroup.x;
const uint3 group = mv::reversed(threadgroup_position_in_grid, threadgroups_per_grid);
const mv::Share s = mv::share<V>(input_shape, channels_first, slab, group, threadgroups_per_grid, lanes);
mv::warm<V>(input, s);
mv::warm<V>(out, s);

if (s.parts == 1) {
  mv::total_moments<V>(sums, input, s, lane, lanes);
} else {
  mv::merge_parts<V>(sums, partials, s, lane, lanes);
}

for (int slot = lane * V; slot < s.slots.count; slot += lanes * V) {
  // From moments to statistics.
  const mv::Pack<V> centre = mv::get<V>(sums, 0, s.slots, slot);
  const mv::Pack<V> sum = mv::get<V>(sums, 1, s.slots, slot), squares = mv::get<V>(sums, 2, s.slots, slot);
  mv::Statistics<V> known;
  for (int v = 0; v < V; ++v) {
    const float offset = sum.item[v] / s.pixels, variance = fma(-offset, offset, squares.item[v] / s.pixels);
    known.mean.item[v] = centre.item[v] + offset;
    known.rest.item[v] = (centre.item[v] - known.mean.item[v]) + offset;
    known.inverse_deviation.item[v] = isfinite(variance) ? precise::rsqrt(max(variance, 0.0f) + eps) : NAN;
  }
  mv::write_row(statistics, 0, s, slot, known.mean);
  mv::write_row(statistics, 1, s, slot, known.rest);
  mv::write_row(statistics, 2, s, slot, known.inverse_deviation);

  // Normalise.
  const auto layer = mv::layer(known, s, slot, weight, weight_shape, bias, bias_shape, slopes, slopes_shape);
  for (int at = mv::last_steps(s, slot, 4); at >= 0; at -= 4 * s.span.step) {
    const auto x = mv::load_steps<4>(input, s.span, at, layer.mean);
    for (int i = 0; i < 4; ++i) {
      mv::Pack<V> y;
      for (int v = 0; v < V; ++v) {
        const float z = layer.affine(x.pack[i].item[v], v);
        y.item[v] = z * layer.gain(z, v);
      }
      mv::store_within<T>(out, s.span, at + i * s.span.step, y);
    }
  }
}
