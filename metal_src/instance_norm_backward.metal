// The gradient of instance_norm. With h the gradient before PReLU and x̂ the normalised input,
// it is scale·(h − mean(h) − x̂·mean(h·x̂)). A threadgroup totals both means for its channels, then
// each thread takes V slots at every step through the group's part. Groups: see instance_norm.h.
//
// @input    input                 (N, H, W, C), or channels first
// @input    weight, bias, slopes  each (C) or (1)
// @input    statistics            (N, 3, C), from the forward pass
// @input    cotangent             like input
// @input    partials              from instance_norm_backward_sums; not read if there is one part
// @output   gradient              like input
// @output   totals                (N, 3·C) float32: each image's gradients of weight, bias and slopes
// @template T, V
// @int      channels_first, slab
#include "reversed.h"
#include "instance_norm.h"

threadgroup float sums[3 * mv::GROUP_PACKS * V];

const int lane = thread_position_in_threadgroup.x, lanes = threads_per_threadgroup.x;
const uint3 group = mv::reversed(threadgroup_position_in_grid, threadgroups_per_grid);
const mv::Share s = mv::share<V>(input_shape, channels_first, slab, group, threadgroups_per_grid, lanes);
mv::warm<V>(input, s);
mv::warm<V>(cotangent, s);
mv::warm<V>(gradient, s);

if (s.parts == 1) {
  for (int slot = lane * V; slot < s.slots.count; slot += lanes * V) {
    const auto known = mv::read_statistics<V>(statistics, s, slot);
    const auto layer = mv::layer(known, s, slot, weight, weight_shape, bias, bias_shape, slopes, slopes_shape);
    mv::sum_gradients(sums, input, cotangent, s, slot, known, layer);
  }
  mv::total<V, 3>(sums, s.slots, lane, lanes);
} else {
  mv::total_parts<V, 3>(sums, partials, s, lane, lanes);
}

for (int slot = lane * V; slot < s.slots.count; slot += lanes * V) {
  const auto known = mv::read_statistics<V>(statistics, s, slot);
  const auto layer = mv::layer(known, s, slot, weight, weight_shape, bias, bias_shape, slopes, slopes_shape);
  // The two means, as a line in x − mean.
  mv::Pack<V> rise = mv::get<V>(sums, 0, s.slots, slot), level = mv::get<V>(sums, 1, s.slots, slot);
  mv::write_row(totals, 0, s, slot, rise);
  mv::write_row(totals, 1, s, slot, level);
  mv::write_row(totals, 2, s, slot, mv::get<V>(sums, 2, s.slots, slot));
  for (int v = 0; v < V; ++v) {
    rise.item[v] *= known.inverse_deviation.item[v] / s.pixels;
    level.item[v] = level.item[v] / s.pixels - rise.item[v] * known.rest.item[v];
  }

  for (int at = mv::last_steps(s, slot, mv::GRADIENT_STEPS); at >= 0; at -= mv::GRADIENT_STEPS * s.span.step) {
    const auto x = mv::load_steps<mv::GRADIENT_STEPS>(input, s.span, at, layer.mean);
    const auto g = mv::load_steps<mv::GRADIENT_STEPS>(cotangent, s.span, at, layer.mean);
    for (int i = 0; i < mv::GRADIENT_STEPS; ++i) {
      mv::Pack<V> result;
      for (int v = 0; v < V; ++v) {
        const float h = g.pack[i].item[v] * layer.gain(layer.affine(x.pack[i].item[v], v), v);
        const float line = fma(x.pack[i].item[v] - layer.mean.item[v], rise.item[v], level.item[v]);
        result.item[v] = layer.scale.item[v] * (h - line);
      }
      mv::store_within<T>(gradient, s.span, at + i * s.span.step, result);
    }
  }
}
