// The filter of one axis: which pixels each output reads, and with what weights.
#include "basics.h"

namespace mv {
namespace resize {

// As `Kind` in ops/_resize_filters.py. From AREA on, an output's weights are divided by their total.
enum Kind { COPY, NEAREST, LINEAR, CUBIC, AREA, SMOOTH_LINEAR, SMOOTH_CUBIC, LANCZOS };

// Every tile under a wider filter would total it anew, so its transpose gets a cotangent that is
// already divided. ops/_resize_launch.py has the same number.
constant constexpr float WIDEST = 256.0f;

// The indices from `first` up to, but without, `end`.
struct Span {
  int first, end;
};

// Where `lanes` threads have fewer than that many things to do, 2 to this power of them share each.
METAL_FUNC int sharing(int things, int lanes) {
  int power = 0;
  for (int p = 1; p <= 3; ++p) power += (things << p) <= lanes;
  return power;
}

METAL_FUNC int floor_to_int(float x) { return int(floor(clamp(x, -8.0f, 2147483520.0f))); }

METAL_FUNC float fraction(float x) { return x - floor(x); }

METAL_FUNC float cubic(float x, float A) {
  if (x < 1.0f) return ((A + 2.0f) * x - (A + 3.0f)) * x * x + 1.0f;
  return x < 2.0f ? (((x - 5.0f) * x + 8.0f) * x - 4.0f) * A : 0.0f;
}

// sinc(x)·sinc(x/3) from one sine, since sin 3a = 3 sin a − 4 sin³ a.
METAL_FUNC float lanczos(float x) {
  if (x >= 3.0f) return 0.0f;
  const float a = max(x, 1e-6f) * 1.04719755f, sine = precise::sin(a), sinc = sine / a;
  return sinc * sinc * (1.0f - sine * sine * (4.0f / 3.0f));
}

// PILLOW places outputs as float64 would. Otherwise they lie where PyTorch's float32 puts them.
template <bool PILLOW>
struct Filter {
  int kind, inputs, outputs;
  float step;     // inputs from one output to the next
  float residue;  // what rounding `step` to float32 took from it
  float shift;    // 0.5 if outputs are placed by their centres, else 0
  float radius;   // half the footprint, in inputs
  float density;  // of a smooth filter: its own units in one input

  METAL_FUNC float centre(int o) const thread { return product(step, float(o) + shift); }

  // The lowest tap of a LINEAR or CUBIC output, which may lie before the edge.
  METAL_FUNC int lowest(int o) const thread { return floor_to_int(centre(o) - shift) + 1 - int(radius); }

  // The inputs that output `o` reads. There is at least one, and neither bound falls as `o` rises.
  METAL_FUNC Span reads(int o) const thread {
    Span span = {o, o + 1};
    if (kind == NEAREST) {
      span.first = span.end = floor_to_int(centre(o));
    } else if (kind == LINEAR || kind == CUBIC) {
      span.first = lowest(o);
      span.end = span.first + 2 * int(radius);
    } else if (kind == AREA) {
      span.first = int(ulong(o) * ulong(inputs) / ulong(outputs));
      span.end = int((ulong(o + 1) * ulong(inputs) - 1) / ulong(outputs)) + 1;
    } else if (kind != COPY) {
      span.first = floor_to_int(centre(o) - radius + 0.5f);
      span.end = floor_to_int(centre(o) + radius + 0.5f);
    }
    span.first = clamp(span.first, 0, inputs - 1);
    span.end = clamp(span.end, span.first + 1, inputs);
    return span;
  }

  // How many outputs have their `end`, or else their `first`, at or before input `i`. The estimate
  // is settled by `reads` itself, so the transpose has exactly the taps of the forward pass.
  METAL_FUNC int passed(int i, bool end) const thread {
    const float lead = (kind == NEAREST ? 0.5f : 1.0f - shift) + (end ? radius : -radius);
    const float estimate = (float(i) + 1.0f - lead) / max(step, 1e-20f) - shift;
    int o = min(floor_to_int(max(ceil(estimate), 0.0f)), outputs);
#pragma unroll 1
    while (o > 0 && (end ? reads(o - 1).end : reads(o - 1).first) > i) --o;
    return passed_from(o, i, end);
  }

  // The same, known to be at least `o`.
  METAL_FUNC int passed_from(int o, int i, bool end) const thread {
#pragma unroll 1
    while (o < outputs && (end ? reads(o).end : reads(o).first) <= i) ++o;
    return o;
  }

  // The taps of result `at`: the inputs that it reads or, transposed, the outputs that read it.
  METAL_FUNC Span taps(int at, bool transposed) const thread {
    if (!transposed || kind == COPY) return reads(at);
    const Span readers = {passed(at, true), passed(at, false)};
    return readers;
  }

  // The weight that output `o` gives to an input that it reads, before any division by `total`.
  METAL_FUNC float weight(int o, int i) const thread {
    if (kind == LINEAR || kind == CUBIC) {
      // A pixel on the edge stands in for the taps beyond it.
      const int last = i < inputs - 1 ? i : max(i, lowest(o) + 2 * int(radius) - 1);
      float sum = 0.0f;
#pragma unroll 1
      for (int tap = i > 0 ? i : min(i, lowest(o)); tap <= last; ++tap) {
        const float x = abs(float(tap - lowest(o) + 1) - radius - fraction(centre(o) - shift));
        sum += kind == LINEAR ? max(1.0f - x, 0.0f) : cubic(x, -0.75f);
      }
      return sum;
    }
    if (kind <= AREA) return 1.0f;
    const float lost = PILLOW ? fma(step, float(o) + shift, -centre(o)) + residue * (float(o) + shift) : 0.0f;
    const float x = abs(float(i) - centre(o) + 0.5f - lost) * density;
    return kind == SMOOTH_LINEAR ? max(1.0f - x, 0.0f) : kind == SMOOTH_CUBIC ? cubic(x, -0.5f) : lanczos(x);
  }

  // One of `parts` parts of what the transpose divides the weights of output `o` by.
  METAL_FUNC float total(int o, int part, int parts) const thread {
    if (kind < AREA || (kind > AREA && radius > WIDEST)) return float(part == 0);
    const Span span = reads(o);
    if (kind == AREA) return float(part == 0 ? span.end - span.first : 0);
    float sum = 0.0f;
#pragma unroll 1
    for (int k = part; k < span.end - span.first; k += parts) sum += weight(o, span.first + k);
    return sum;
  }
};

// The filter of a launch that turns `length` elements into `results`.
template <bool PILLOW>
METAL_FUNC Filter<PILLOW> filter(int kind, int length, int results, bool transposed, float step, float residue,
                                 float shift, float radius) {
  const Filter<PILLOW> made = {kind, transposed ? results : length, transposed ? length : results,
                               step, residue, shift, radius, 1.0f / max(step, 1.0f)};
  return made;
}

}  // namespace resize
}  // namespace mv
