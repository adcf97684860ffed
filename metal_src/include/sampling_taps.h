// The pixels that a sample reads, and their weights. grid_sample, ms_deform_attn and deform_conv2d
// share this rule, forward and backward: pixel centres lie on integers, and a pixel outside the
// image counts as zero and is never used. (RoIAlign moves such samples onto the edge instead.)
#include "pack.h"

namespace mv {
namespace sampling {

constant constexpr int OUTSIDE = -1;
// A coordinate from which no filter reaches the image.
constant constexpr float NOWHERE = -4.0f;
constant constexpr int HASHES = 1024;

// `clamp`, but sure to take a NaN to `low`, and in a form that CPU compilers vectorise.
METAL_FUNC float confine(float x, float low, float high) {
  x = x > low ? x : low;
  return x < high ? x : high;
}

// One axis of an image: its pixels, the elements from one to the next, and what lies beyond them.
// The choices are numbers, 0 or 1, since a CPU does not vectorise samples that branch on them.
struct Axis {
  int size, step;
  int padded;    // the edge repeats or mirrors, where otherwise there would be zeros
  int mirrored;
  int aligned;   // mirrors stand on the outer pixels' centres, not on their edges

  // The pixel that stands for pixel i, which mirrors need to be at most 2 beyond the edge.
  METAL_FUNC int pixel(int i) const thread {
    const int nearest = clamp(i, 0, size - 1), beyond = i - nearest, side = clamp(beyond, -1, 1);
    const int image = clamp(nearest - mirrored * (beyond - (1 - aligned) * side), 0, size - 1);
    return image | (OUTSIDE * (1 - padded) * abs(side));
  }
};

// A sample along one axis. SIDE is 1 for nearest, 2 for linear and 4 for cubic.
template <int SIDE>
struct Line {
  int step, pixel[SIDE];
  float weight[SIDE], slope[SIDE];  // slope: of the weight, against the position as it was given
};

// The sample at x pixels, which moves by `rate` for each unit of its position. Only the cubic filter
// pads its taps: the others expect a padded sample to have been moved onto the image.
template <int SIDE>
METAL_FUNC Line<SIDE> line(Axis axis, float x, float rate) {
  const float A = -0.75f;  // of Keys' cubic, as in PyTorch
  const int lost = isfinite(x) ? 0 : OUTSIDE;
  x = confine(x, NOWHERE, 2147483520.0f);  // the last float below 2^31
  const float whole = SIDE == 1 ? rint(x) : floor(x), fraction = x - whole;
  Line<SIDE> result;
  result.step = axis.step;
#pragma unroll
  for (int i = 0; i < SIDE; ++i) {
    const int k = i - (SIDE - 1) / 2;
    const float d = k > 0 ? float(k) - fraction : fraction - float(k);  // the distance to pixel i
    const bool inner = k == 0 || k == 1;
    const float cubic = inner ? ((A + 2.0f) * d - (A + 3.0f)) * d * d + 1.0f
                              : A * (d - 1.0f) * (d - 2.0f) * (d - 2.0f);
    const float cubic_slope = inner ? (3.0f * (A + 2.0f) * d - 2.0f * (A + 3.0f)) * d
                                    : A * (d - 2.0f) * (3.0f * d - 4.0f);
    const int pixel = int(whole) + k;
    result.pixel[i] = SIDE == 4 ? axis.pixel(pixel) | lost : uint(pixel) < uint(axis.size) ? pixel : OUTSIDE;
    result.weight[i] = SIDE == 1 ? 1.0f : SIDE == 4 ? cubic : k ? fraction : 1.0f - fraction;
    result.slope[i] = (SIDE == 1 ? 0.0f : SIDE == 4 ? cubic_slope : -1.0f) * (k > 0 ? -rate : rate);
  }
  return result;
}

// A sample has SIDE^DIMS taps. The digits of a tap's number, in base SIDE, pick its pixel on each line.
template <int DIMS, int SIDE>
struct Sample {
  enum { TAPS = SIDE * SIDE * (DIMS == 3 ? SIDE : 1) };
  int index;   // among the positions of its image
  int origin;  // the offset of pixel 0
  Line<SIDE> lines[DIMS];

  METAL_FUNC int offset(int tap) const thread {
    int at = origin, signs = 0;
#pragma unroll
    for (int a = 0; a < DIMS; ++a, tap /= SIDE) {
      at += max(lines[a].pixel[tap % SIDE], 0) * lines[a].step;
      signs |= lines[a].pixel[tap % SIDE];
    }
    return at | (signs >> 31);  // OUTSIDE if any of its pixels is
  }

  // The tap's weight or, given an axis, the slope of that weight along it.
  METAL_FUNC float weight(int tap, int axis = -1) const thread {
    float result = 1.0f;
#pragma unroll
    for (int a = 0; a < DIMS; ++a, tap /= SIDE) {
      result *= a == axis ? lines[a].slope[tap % SIDE] : lines[a].weight[tap % SIDE];
    }
    return result;
  }

  // Writes the offset of each tap, and its weight times `factor`, `apart` from those of the one before.
  METAL_FUNC void list(float factor, threadgroup int* offsets, threadgroup float* weights, int apart) const thread {
#pragma unroll
    for (int tap = 0; tap < TAPS; ++tap) {
      offsets[tap * apart] = offset(tap);
      weights[tap * apart] = weight(tap) * factor;
    }
  }

  // From a value for each tap, writes the slopes of their weighted sum, times `factor`, and returns that sum.
  METAL_FUNC float write_slopes(device float* gradient, Pack<TAPS> values, float factor) const thread {
    float sums[DIMS + 1] = {};
#pragma unroll
    for (int tap = 0; tap < TAPS; ++tap) {
#pragma unroll
      for (int a = 0; a <= DIMS; ++a) sums[a] = fma(weight(tap, a), values.item[tap], sums[a]);
    }
#pragma unroll
    for (int a = 0; a < DIMS; ++a) {  // a sample that reads nothing gets 0, even under a factor of NaN
      gradient[index * DIMS + a] = sums[a] == 0.0f ? 0.0f : sums[a] * factor;
    }
    return sums[DIMS];
  }

  // A number below HASHES for the tap's pixel, which nearby pixels rarely share. Rows are a golden
  // section of that range apart, which spreads any number of them evenly. Each level of an attention
  // starts at a place of its own.
  METAL_FUNC int hash(int tap) const thread {
    uint result = uint(origin) * 2654435761u >> 22;
#pragma unroll
    for (int a = 0; a < DIMS; ++a, tap /= SIDE) {
      result += uint(lines[a].pixel[tap % SIDE]) * (a == 0 ? 1u : a == 1 ? 391u : 149u);
    }
    return int(result % uint(HASHES));
  }
};

}  // namespace sampling
}  // namespace mv
