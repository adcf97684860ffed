// Where a region of interest samples its feature map. Forward and backward kernels share all of it.
#include "roi.h"

namespace mv {

// The ways to place samples. ops/_sampled_rois.py has the same numbers.
constant constexpr int UNALIGNED = 0;  // roi_align: in a box of at least a pixel
constant constexpr int ALIGNED = 1;    // roi_align and ps_roi_align: shifted by half a pixel
constant constexpr int WARPED = 2;     // roi_warp: from the bin's edge on, and clamped to the map

struct Sampling {
  int rule;
  int ratio;  // at most 64, or 0 for adaptive sampling
  float scale;
};

// A bilinear sample along one axis: two pixels and their weights.
struct Sample {
  bool inside;
  int low, high;
  float low_weight, high_weight;
};

// The samples of one bin. Number i lies at origin + (i + offset)·bin/steps, and weighs `share`.
// Only the `listed` ones from `first` on are visited: a huge box has more than an int can count.
struct Samples {
  float origin, offset, bin, steps, share, first;
  float before, after;  // roi_warp's weight for the others, which it clamps to the map's edges
  int listed, rule, last_pixel;

  METAL_FUNC float position(float i) const thread { return origin + (i + offset) * bin / steps; }

  METAL_FUNC Sample sample(int i) const thread {
    const bool is_before = before > 0.0f && i == 0, is_after = after > 0.0f && i == listed - 1;
    const float x = is_before ? 0.0f : is_after ? INFINITY : position(first + float(before > 0.0f ? i - 1 : i));
    const float weight = is_before ? before : is_after ? after : share;
    const int low = clip(x, last_pixel), high = min(low + 1, last_pixel);
    const float fraction = high > low ? max(x, 0.0f) - float(low) : 0.0f;
    const bool inside = rule == WARPED || (x >= -1.0f && x <= float(last_pixel + 1));
    const Sample result = {inside, low, high, (1.0f - fraction) * weight, fraction * weight};
    return result;
  }
};

// One axis of a box on a map of `size` pixels. Each bin averages `per_bin` samples.
struct Axis {
  int rule, size;
  float start, bin, steps, per_bin;

  // Bin p, with its first 64 samples listed.
  METAL_FUNC Samples spaced(int p) const thread {
    const bool warped = rule == WARPED;  // it divides first, since an overflow would be clamped
    const Samples result = {start + product(float(p), bin), warped ? 0.0f : 0.5f, warped ? bin / steps : bin,
                            warped ? 1.0f : steps, 1.0f / per_bin, 0.0f, 0.0f, 0.0f,
                            int(min(per_bin, 64.0f)), rule, size - 1};
    return result;
  }

  // The samples of bin p that may touch `pixels`. Their number is bounded by the map, not the box.
  METAL_FUNC Samples samples(int p, Range pixels) const thread {
    Samples result = spaced(p);
    if (per_bin > 64.0f) {  // only adaptive sampling gets here, so samples are 0.98 to 1 apart
      const float step = bin / steps, length = float(pixels.count + 8) / step;
      const float from = floor((float(pixels.first - 4) - result.position(0.0f)) / step);
      result.first = clamp(from, 0.0f, per_bin);
      result.listed = int(clamp(min(length + min(from, 0.0f), per_bin - result.first), 0.0f, 2e9f));
      if (rule == WARPED) {
        result.before = result.first / per_bin;
        result.after = (per_bin - result.first - float(result.listed)) / per_bin;
        result.listed += int(result.before > 0.0f) + int(result.after > 0.0f);
      }
    }
    return result;
  }

  // The pixels that the samples of `bins` may touch.
  METAL_FUNC Range reach(Range bins) const thread {
    const Samples first = spaced(bins.first), last = spaced(bins.first + bins.count - 1);
    const int a = clip(first.position(0.0f), size - 1), b = clip(last.position(per_bin - 1.0f), size - 1);
    const Range result = {min(a, b), per_bin > 0.0f ? min(max(a, b) + 2, size) - min(a, b) : 0};
    return result;
  }
};

// A box side that is not finite has no samples.
METAL_FUNC Axis axis(Sampling how, float from, float to, int bins, int size) {
  const float shift = how.rule == ALIGNED ? 0.5f : 0.0f;
  const float start = product(from, how.scale) - shift, length = product(to, how.scale) - shift - start;
  const float bin = (how.rule == ALIGNED ? length : max(length, 1.0f)) / float(bins);
  const float steps = how.ratio > 0 ? float(how.ratio) : max(ceil(bin), 0.0f);
  const float extra = how.rule == WARPED && how.ratio == 0 ? 1.0f : 0.0f;  // it samples both ends
  const Axis result = {how.rule, size, start, bin, steps, isfinite(length) ? steps + extra : 0.0f};
  return result;
}

// Writes the weight that bin p gives to each of `pixels`, and tells whether it has samples on any.
METAL_FUNC bool spread(Axis axis, int p, Range pixels, threadgroup float* weights) {
  for (int i = 0; i < pixels.count; ++i) weights[i] = 0.0f;
  const Samples samples = axis.samples(p, pixels);
  bool any = false;
#pragma unroll 1
  for (int i = 0; i < samples.listed; ++i) {
    const Sample sample = samples.sample(i);
    if (!sample.inside) continue;
    const int low = sample.low - pixels.first, high = sample.high - pixels.first;
    if (low >= 0 && low < pixels.count) weights[low] += sample.low_weight;
    if (high >= 0 && high < pixels.count) weights[high] += sample.high_weight;
    any |= high >= 0 && low < pixels.count;
  }
  return any;
}

}  // namespace mv
