// What the kernels of instance_norm share. Groups: (images × slabs, parts). A threadgroup takes a
// slab of channels over one part of an image's pixels. With channels first, each plane counts as
// an image of one channel.
#include "slots.h"

namespace mv {

// A group's sums are rows of GROUP_PACKS·V floats, one for each slot.
constant constexpr int GROUP_PACKS = 256;
// Steps of the input that the moments load at once.
constant constexpr int MOMENT_STEPS = 8;
// Steps of the input and the cotangent that the gradient loads at once, in its first and second pass.
constant constexpr int SUM_STEPS = 4, GRADIENT_STEPS = 2;

struct Share {
  Slots slots;
  Span span;     // the part
  int part, parts;
  int pixels;    // in the whole image
  int channel;   // the slab's first, among all C
  int N, C;
  long image;    // the slab's first element in the image
  long totals;   // the slab's place in an array (N, 3, C)
  long partial;  // and in one row of the partial sums
};

template <int V, typename Shape>
METAL_FUNC Share share(Shape shape, int channels_first, int slab, uint3 group, uint3 groups, int lanes) {
  Share s;
  s.N = shape[0];
  s.C = shape[channels_first ? 1 : 3];
  s.pixels = shape[channels_first ? 3 : 1] * shape[2];
  s.part = group.y;
  s.parts = groups.y;
  const int pixel = channels_first ? 1 : s.C, slabs = ceil_div(s.C, slab);
  const int n = int(group.x) / slabs;
  s.channel = int(group.x) % slabs * slab;
  s.slots = slots<V>(min(slab, s.C - s.channel), pixel, lanes);
  const Run part = run(s.part, s.parts, s.pixels);
  s.image = long(n) * (s.pixels * s.C) + s.channel * (channels_first ? s.pixels : 1);
  s.span.start = s.image + part.first * pixel;
  s.span.length = part.count * pixel;
  s.span.step = s.slots.step;
  s.totals = long(n) * s.C * 3 + s.channel;
  s.partial = long(n) * s.C * s.parts + s.channel * (channels_first ? s.parts : 1);
  return s;
}

METAL_FUNC int last_steps(Share s, int slot, int steps) {
  return s.slots.offset(slot) + (ceil_div(s.span.length, steps * s.span.step) - 1) * (steps * s.span.step);
}

// A CPU thread walks its part once for each pack of slots, in strides that the processor does not
// foresee. Asking for the part in order first fills the cache.
template <int V, typename P>
METAL_FUNC void warm(P array, Share s) {
  if (s.slots.count == V || s.slots.channels != s.slots.pixel) return;
  const auto p = array + s.span.start;
  for (int at = 0; at < s.span.length; at += 16) prefetch(p + at);
}

// Adds up each of ROWS rows of slots by channel, leaving the totals at the start of the row.
template <int V, int ROWS>
METAL_FUNC void total(threadgroup float* sums, Slots slots, int lane, int lanes) {
  threadgroup_barrier(mem_flags::mem_threadgroup);
  for (int pixels = slots.count / slots.channels; pixels > 1; pixels -= pixels / 2) {
    const int moved = pixels / 2 * slots.channels, kept = pixels * slots.channels - moved;
    for (int row = 0; row < ROWS; ++row) {
      threadgroup float* sum = sums + row * GROUP_PACKS * V;
      for (int i = lane; i < moved; i += lanes) sum[i] += sum[kept + i];
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);
  }
}

template <int V>
METAL_FUNC void put(threadgroup float* sums, int row, int slot, Pack<V> pack) {
  store_every<float>(sums, row * GROUP_PACKS * V + slot, 1, pack);
}

template <int V>
METAL_FUNC Pack<V> get(threadgroup float* sums, int row, Slots slots, int slot) {
  return by_channel<V>(sums + row * GROUP_PACKS * V, slots.channels, slot);
}

// Partial sums pass from one launch to the next in an array (ROWS, N, parts, C), or with
// channels first (ROWS, N, C, parts).
METAL_FUNC long partial_row(Share s, int row) { return long(row) * s.N * s.parts * s.C + s.partial; }

template <int V, int ROWS, typename P>
METAL_FUNC void write_part(P partials, threadgroup float* sums, Share s, int lane, int lanes) {
  for (int row = 0; row < ROWS; ++row) {
    const auto part = partials + partial_row(s, row) + s.part * s.slots.pixel;
    for (int c = lane; c < s.slots.channels; c += lanes) part[c] = sums[row * GROUP_PACKS * V + c];
  }
}

// Every group totals the parts for itself, which costs less than a launch to do it once.
template <int V, int ROWS, typename P>
METAL_FUNC void total_parts(threadgroup float* sums, P partials, Share s, int lane, int lanes) {
  for (int slot = lane * V; slot < s.slots.count; slot += lanes * V) {
    for (int row = 0; row < ROWS; ++row) {
      const Span span = {partial_row(s, row), s.parts * s.slots.pixel, s.slots.step};
      Pack<V> sum = filled<V>(0.0f);
      for (int at = s.slots.offset(slot); at < span.length; at += 4 * span.step) {
        const auto parts = load_steps<4>(partials, span, at, filled<V>(0.0f));
        for (int i = 0; i < 4; ++i) accumulate(sum, 1.0f, parts.pack[i]);
      }
      put(sums, row, slot, sum);
    }
  }
  total<V, ROWS>(sums, s.slots, lane, lanes);
}

// Of `count` values, the sums of x − centre and of its square. The variance that these give cancels
// unless the centre is within a few deviations of the mean, so the centre follows the mean as values
// are added. `sum` keeps what rounding the centre leaves over.
struct Moments {
  float centre, sum, squares, count;
};

// The same values about another centre.
METAL_FUNC Moments about(Moments m, float centre) {
  const float move = centre - m.centre, sum = fma(-m.count, move, m.sum);
  const Moments result = {centre, sum, fma(-move, m.sum + sum, m.squares), m.count};
  return result;
}

// Both sets of values, about the centre of the first.
METAL_FUNC Moments joined(Moments a, Moments b) {
  b = about(b, a.centre);
  const Moments result = {a.centre, a.sum + b.sum, a.squares + b.squares, a.count + b.count};
  return result;
}

// Both about their joint mean. Either may be empty.
METAL_FUNC Moments merged(Moments a, Moments b) {
  const float start = a.count > 0.0f ? a.centre : b.centre;
  const float offset = fma(b.count, b.centre - start, a.sum + b.sum) / max(a.count + b.count, 1.0f);
  return joined(about(a, start + offset), b);
}

// A group's moments are four rows of sums, in the order of their members.
template <int V>
METAL_FUNC Moments get_moments(threadgroup float* sums, int slot) {
  const int row = GROUP_PACKS * V;
  const Moments m = {sums[slot], sums[row + slot], sums[2 * row + slot], sums[3 * row + slot]};
  return m;
}

template <int V>
METAL_FUNC void put_moments(threadgroup float* sums, int slot, Moments m) {
  const int row = GROUP_PACKS * V;
  sums[slot] = m.centre;
  sums[row + slot] = m.sum;
  sums[2 * row + slot] = m.squares;
  sums[3 * row + slot] = m.count;
}

// As `total`, for moments.
template <int V>
METAL_FUNC void merge_slots(threadgroup float* sums, Slots slots, int lane, int lanes) {
  threadgroup_barrier(mem_flags::mem_threadgroup);
  for (int pixels = slots.count / slots.channels; pixels > 1; pixels -= pixels / 2) {
    const int moved = pixels / 2 * slots.channels, kept = pixels * slots.channels - moved;
    for (int i = lane; i < moved; i += lanes) {
      put_moments<V>(sums, i, merged(get_moments<V>(sums, i), get_moments<V>(sums, kept + i)));
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);
  }
}

// Adds x − centre and its square over STEPS steps from `at`.
template <int STEPS, int V, typename P>
METAL_FUNC void add_steps(thread Pack<V>& sum, thread Pack<V>& squares, Pack<V> centre, P input, Span span, int at) {
  const auto x = load_steps<STEPS>(input, span, at, centre);
  for (int v = 0; v < V; ++v) {
    float first = 0.0f, second = 0.0f;
    for (int i = 0; i < STEPS; ++i) {
      const float distance = x.pack[i].item[v] - centre.item[v];
      first += distance;
      second = fma(distance, distance, second);
    }
    sum.item[v] += first;
    squares.item[v] += second;
  }
}

// The moments of the group's part. A slot starts about its first value, and moves to its mean after
// each batch of steps. Whatever the values, its squares never exceed MOMENT_STEPS + 1 times the least
// that any centre would give.
template <int V, typename P>
METAL_FUNC void total_moments(threadgroup float* sums, P input, Share s, int lane, int lanes) {
  const int step = s.span.step;
  for (int slot = lane * V; slot < s.slots.count; slot += lanes * V) {
    int at = s.slots.offset(slot);
    Pack<V> sum = filled<V>(0.0f), squares = sum, centre = load_steps<1>(input, s.span, at, sum).pack[0];
    float count = 0.0f;
    for (; at + (MOMENT_STEPS - 1) * step + V <= s.span.length; at += MOMENT_STEPS * step) {
      add_steps<MOMENT_STEPS>(sum, squares, centre, input, s.span, at);
      count += MOMENT_STEPS;
      const float each = 1.0f / count;
      for (int v = 0; v < V; ++v) {
        const Moments before = {centre.item[v], sum.item[v], squares.item[v], count};
        const Moments after = about(before, fma(before.sum, each, before.centre));
        centre.item[v] = after.centre;
        sum.item[v] = after.sum;
        squares.item[v] = after.squares;
      }
    }
    // The last step may end within the pack.
    const int left = max(s.span.length - at, 0);
    for (; at < s.span.length; at += 4 * step) add_steps<4>(sum, squares, centre, input, s.span, at);
    for (int v = 0; v < V; ++v) {
      const Moments m = {centre.item[v], sum.item[v], squares.item[v], count + (left / step + (v < left % step))};
      put_moments<V>(sums, slot + v, m);
    }
  }
  merge_slots<V>(sums, s.slots, lane, lanes);
}

// As `total_parts`, for the first three rows of moments: a part's count follows from its place.
// No part is larger than an earlier one, so a slot can start about its first and move after each batch.
template <int V, typename P>
METAL_FUNC void merge_parts(threadgroup float* sums, P partials, Share s, int lane, int lanes) {
  const Pack<V> zero = filled<V>(0.0f);
  const int pixel = s.slots.pixel, step = s.slots.step, length = s.parts * pixel;
  const int each = run(0, s.parts, s.pixels).count, whole = s.pixels / each * pixel, last = s.pixels % each;
  for (int slot = lane * V; slot < s.slots.count; slot += lanes * V) {
    Pack<V> centre = zero, sum = zero, squares = zero, count = zero;
    for (int at = s.slots.offset(slot); at < length; at += 4 * step) {
      Steps<V, 4> rows[3];
      for (int row = 0; row < 3; ++row) {
        const Span span = {partial_row(s, row), length, step};
        rows[row] = load_steps<4>(partials, span, at, zero);
      }
      if (at < step) centre = rows[0].pack[0];
      for (int v = 0; v < V; ++v) {
        Moments m = {centre.item[v], sum.item[v], squares.item[v], count.item[v]};
        for (int i = 0; i < 4; ++i) {
          const int past = at + i * step + v - whole;
          const Moments part = {rows[0].pack[i].item[v], rows[1].pack[i].item[v], rows[2].pack[i].item[v],
                                float(past < 0 ? each : past < pixel ? last : 0)};
          m = joined(m, part);
        }
        m = about(m, m.centre + m.sum / max(m.count, 1.0f));
        centre.item[v] = m.centre;
        sum.item[v] = m.sum;
        squares.item[v] = m.squares;
        count.item[v] = m.count;
      }
    }
    put(sums, 0, slot, centre);
    put(sums, 1, slot, sum);
    put(sums, 2, slot, squares);
    put(sums, 3, slot, count);
  }
  merge_slots<V>(sums, s.slots, lane, lanes);
}

// The true mean is mean + rest, which one float cannot hold closely enough when it is large.
template <int V>
struct Statistics {
  Pack<V> mean, rest, inverse_deviation;
};

template <int V, typename P>
METAL_FUNC Statistics<V> read_statistics(P statistics, Share s, int slot) {
  const auto first = statistics + s.totals;
  const int channels = s.slots.channels;
  const Statistics<V> result = {by_channel<V>(first, channels, slot), by_channel<V>(first + s.C, channels, slot),
                                by_channel<V>(first + 2 * long(s.C), channels, slot)};
  return result;
}

// Writes one row of an (N, 3, C) array. The first slots of the first part hold each channel once.
template <int V, typename P>
METAL_FUNC void write_row(P totals, int row, Share s, int slot, Pack<V> pack) {
  const Span slab = {s.totals + long(row) * s.C, s.slots.channels, 0};
  if (s.part == 0) store_within<float>(totals, slab, slot, pack);
}

// A parameter has one value for each channel, or one for all.
template <int V, typename P>
METAL_FUNC Pack<V> parameter(P values, int count, Share s, int slot) {
  return by_channel<V>(values + (count > 1 ? s.channel : 0), count > 1 ? s.slots.channels : 1, slot);
}

// The layer, for V slots. Both passes use it, so they agree on which side of 0 a value falls.
template <int V>
struct Layer {
  Pack<V> mean, scale, shift, slope;

  METAL_FUNC float affine(float x, int v) const thread { return fma(x - mean.item[v], scale.item[v], shift.item[v]); }
  // PReLU of z is z·gain, and gain is its derivative: the slope at 0, as in PyTorch.
  METAL_FUNC float gain(float z, int v) const thread {
    const float below = slope.item[v];
    return z > 0.0f ? 1.0f : below;
  }
};

template <int V, typename W, typename B, typename S, typename Shape>
METAL_FUNC Layer<V> layer(Statistics<V> statistics, Share s, int slot, W weight, Shape weights, B bias, Shape biases,
                          S slope, Shape slopes) {
  Layer<V> result = {statistics.mean, parameter<V>(weight, weights[0], s, slot), parameter<V>(bias, biases[0], s, slot),
                     parameter<V>(slope, slopes[0], s, slot)};
  for (int v = 0; v < V; ++v) {
    result.scale.item[v] *= statistics.inverse_deviation.item[v];
    result.shift.item[v] = fma(-statistics.rest.item[v], result.scale.item[v], result.shift.item[v]);
  }
  return result;
}

// For V slots over the group's part, with h the gradient before PReLU, sums h·x̂, h and
// g·min(z, 0): the gradients of the weight, the bias and the slope.
template <int V, typename P, typename G>
METAL_FUNC void sum_gradients(threadgroup float* sums, P input, G cotangent, Share s, int slot,
                              Statistics<V> statistics, Layer<V> layer) {
  const Pack<V> zero = filled<V>(0.0f);
  Pack<V> of_bias = zero, of_weight = zero, of_slope = zero;
  for (int at = s.slots.offset(slot); at < s.span.length; at += SUM_STEPS * s.span.step) {
    const auto x = load_steps<SUM_STEPS>(input, s.span, at, layer.mean);
    const auto g = load_steps<SUM_STEPS>(cotangent, s.span, at, zero);
    for (int i = 0; i < SUM_STEPS; ++i) {
      for (int v = 0; v < V; ++v) {
        const float z = layer.affine(x.pack[i].item[v], v), h = g.pack[i].item[v] * layer.gain(z, v);
        of_bias.item[v] += h;
        of_weight.item[v] = fma(h, x.pack[i].item[v] - layer.mean.item[v], of_weight.item[v]);
        of_slope.item[v] = fma(g.pack[i].item[v], z > 0.0f ? 0.0f : z, of_slope.item[v]);
      }
    }
  }
  for (int v = 0; v < V; ++v) {
    of_weight.item[v] -= statistics.rest.item[v] * of_bias.item[v];
    of_weight.item[v] *= statistics.inverse_deviation.item[v];
  }
  put(sums, 0, slot, of_weight);
  put(sums, 1, slot, of_bias);
  put(sums, 2, slot, of_slope);
}

}  // namespace mv
