// roi_pool_backward.metal for RoIs that overlap. A threadgroup takes a patch of pixels and CHUNK
// RoIs. Each thread sums one channel of the bins that reach the patch, and adds each pixel once.
// Groups: (RoI chunks, N × patches, channels / LANES). Threads: (LANES), so this is not for the CPU.
//
// @input    cotangent  (K, PH, PW, C), with at most TILE_BINS bins a side
// @input    rois       (K, 5)
// @input    winners    int32, like `cotangent`
// @atomic   gradient   (N, H, W, C) float32, with W at most 1024
// @template ROWS, COLUMNS, LANES
// @template CHUNK      at most 256
// @int      H, W
// @float    scale
#include "roi_cells.h"

constexpr int LISTED = 512, READS = 16;  // bins at a time, and in flight together
constexpr int ELSEWHERE = ROWS * COLUMNS;  // takes what falls off the patch, so that nothing branches
threadgroup float sums[ELSEWHERE + 1][LANES];
threadgroup atomic_int found[1];
threadgroup uint listed[LISTED + 2 * READS];  // where bins start, from the chunk's first
threadgroup int starts[CHUNK];      // where those of a RoI start in the whole list
threadgroup ushort counts[CHUNK];   // how many they are
threadgroup uchar corners[CHUNK];   // the first, counted within the RoI
threadgroup uchar widths[CHUNK];    // and their columns

const int K = cotangent_shape[0], PH = cotangent_shape[1], PW = cotangent_shape[2], C = cotangent_shape[3];
const int lane = thread_position_in_threadgroup.x, channel = int(threadgroup_position_in_grid.z) * LANES + lane;
const mv::Range chunk = mv::part(threadgroup_position_in_grid.x, CHUNK, K);
const mv::Patch patch = mv::patch(threadgroup_position_in_grid.y, ROWS, COLUMNS, H, W);

// Find the bins that reach the patch, and give those of each RoI their place in a list.
if (lane == 0) atomic_store_explicit(found, 0, memory_order_relaxed);
threadgroup_barrier(mem_flags::mem_threadgroup);
for (int k = lane; k < chunk.count; k += LANES) {
  const auto roi = rois + long(chunk.first + k) * 5;
  const mv::Cells ys = mv::cells(roi[2], roi[4], scale, PH, H), xs = mv::cells(roi[1], roi[3], scale, PW, W);
  const mv::Range rows = ys.bins_on(patch.rows, roi[0] == float(patch.image) ? PH : 0);
  const mv::Range columns = xs.bins_on(patch.columns, rows.count ? PW : 0);
  counts[k] = ushort(rows.count * columns.count);
  if (!counts[k]) continue;
  starts[k] = atomic_fetch_add_explicit(found, rows.count * columns.count, memory_order_relaxed);
  corners[k] = uchar(rows.first * PW + columns.first);
  widths[k] = uchar(columns.count);
}
threadgroup_barrier(mem_flags::mem_threadgroup);
const int total = atomic_load_explicit(found, memory_order_relaxed);

const int corner = patch.rows.first * W + patch.columns.first;
const uint per_row = (1u << 24) / uint(W) + 1u;  // divides exactly within the patch's rows
const long origin = long(chunk.first) * (PH * PW * C) + min(channel, C - 1);
for (int pixel = 0; pixel <= (total ? ELSEWHERE : -1); ++pixel) sums[pixel][lane] = 0.0f;

for (int done = 0; done < total; done += LISTED) {
  // List the next of them.
  const int length = min(total - done, LISTED);
  for (int k = lane; k < chunk.count; k += LANES) {
    if (!counts[k]) continue;
    const int start = starts[k] - done, across = widths[k], inverse = mv::reciprocal(across);
    for (int i = max(-start, 0); i < min(int(counts[k]), length - start); ++i) {
      const mv::Place bin = mv::place(i, across, inverse);
      listed[start + i] = uint((k * PH + bin.row) * PW + bin.column + corners[k]) * uint(C);
    }
  }
  if (lane < 2 * READS) listed[length + lane] = 0;
  threadgroup_barrier(mem_flags::mem_threadgroup);

  // Each step reads the next bins while it sums those of the step before.
  const auto places = winners + origin;
  const auto values = cotangent + origin;
  float value[READS] = {};
  int winner[READS] = {};
#pragma unroll 1
  for (int next = 0; next < length + READS; next += READS) {
#pragma unroll
    for (int r = 0; r < READS; ++r) {
      const uint offset = uint(winner[r] - corner), y = (offset * per_row) >> 24, x = offset - y * uint(W);
      const bool inside = (offset < uint(ROWS * W)) & (x < uint(patch.columns.count)) & (next - READS + r < length);
      sums[inside ? int(y * COLUMNS + x) : ELSEWHERE][lane] += value[r];
    }
#pragma unroll
    for (int r = 0; r < READS; ++r) {
      winner[r] = places[listed[next + r]];
      value[r] = float(values[listed[next + r]]);
    }
  }
  threadgroup_barrier(mem_flags::mem_threadgroup);
}

const auto target = gradient + (long(patch.image) * (H * W) + corner) * C + min(channel, C - 1);
for (int pixel = 0; pixel < (total && channel < C ? ROWS * COLUMNS : 0); ++pixel) {
  if (sums[pixel][lane] != 0.0f) mv::atomic_add(target, (pixel / COLUMNS * W + pixel % COLUMNS) * C, sums[pixel][lane]);
}
