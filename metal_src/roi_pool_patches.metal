// roi_pool_backward.metal for RoIs that overlap. A threadgroup takes a patch of pixels and CHUNK
// RoIs. Each thread sums V channels of the bins that reach the patch, and each sum is added once.
// Groups: (RoI chunks, N × patches, channels / (V·LANES)). Threads: (LANES), so this is not for the CPU.
//
// @input    cotangent  (K, PH, PW, C), with at most TILE_BINS bins a side
// @input    rois       (K, 5)
// @input    winners    like `cotangent`: pixels y·W + x, or −1
// @atomic   gradient   (N, H, W, C) float32, with W at most WIDEST
// @template T, Winner, V, ROWS, COLUMNS, LANES, WIDEST
// @template CHUNK      at most 256
// @int      H, W
// @float    scale
#include "roi_cells.h"

constexpr int LISTED = 256, READS = 8;  // bins at a time, and in flight together
constexpr int ELSEWHERE = ROWS * COLUMNS;  // takes what falls off the patch, so that nothing branches
threadgroup float sums[ELSEWHERE + 1][V][LANES];
threadgroup uchar pixels[(ROWS - 1) * WIDEST + COLUMNS + 1];  // which of the patch's a winner is, from its corner on
threadgroup atomic_int found[1];
threadgroup uint listed[LISTED + READS];  // where bins start, from the chunk's first
threadgroup int starts[CHUNK];      // where those of a RoI start in the whole list
threadgroup ushort counts[CHUNK];   // how many they are
threadgroup uchar corners[CHUNK];   // the first, counted within the RoI
threadgroup uchar widths[CHUNK];    // and their columns

const int K = cotangent_shape[0], PH = cotangent_shape[1], PW = cotangent_shape[2], C = cotangent_shape[3];
const int lane = thread_position_in_threadgroup.x;
const mv::Range channels = mv::part(threadgroup_position_in_grid.z, V * LANES, C);
const mv::Range chunk = mv::part(threadgroup_position_in_grid.x, CHUNK, K);
const mv::Patch patch = mv::patch(threadgroup_position_in_grid.y, ROWS, COLUMNS, H, W);

// Find the bins that reach the patch, and give those of each RoI their place in a list.
if (lane == 0) atomic_store_explicit(found, 0, memory_order_relaxed);
threadgroup_barrier(mem_flags::mem_threadgroup);
for (int k = lane; k < chunk.count; k += LANES) {
  const auto roi = rois + long(chunk.first + k) * 5;
  counts[k] = 0;
  if (roi[0] != float(patch.image)) continue;
  const mv::Cells ys = mv::cells(roi[2], roi[4], scale, PH, H), xs = mv::cells(roi[1], roi[3], scale, PW, W);
  const mv::Range rows = ys.bins_on(patch.rows, PH), columns = xs.bins_on(patch.columns, rows.count ? PW : 0);
  if (!columns.count) continue;
  counts[k] = ushort(rows.count * columns.count);
  starts[k] = atomic_fetch_add_explicit(found, rows.count * columns.count, memory_order_relaxed);
  corners[k] = uchar(rows.first * PW + columns.first);
  widths[k] = uchar(columns.count);
}
threadgroup_barrier(mem_flags::mem_threadgroup);
const int total = atomic_load_explicit(found, memory_order_relaxed);

const int corner = patch.rows.first * W + patch.columns.first;
const int beyond = (patch.rows.count - 1) * W + patch.columns.count;
for (int i = lane; i <= (total ? beyond : -1); i += LANES) {
  const int y = int(uint(i) / uint(W)), x = i - y * W;
  pixels[i] = uchar(i < beyond && x < patch.columns.count ? y * COLUMNS + x : ELSEWHERE);
}
for (int pixel = 0; pixel <= (total ? ELSEWHERE : -1); ++pixel) {
  for (int v = 0; v < V; ++v) sums[pixel][v][lane] = 0.0f;
}

const long origin = long(chunk.first) * (PH * PW * C) + channels.first;
const auto places = winners + origin;
const auto values = cotangent + origin;
const uint own = uint(min(lane * V, channels.count - V));
for (int done = 0; done < total; done += LISTED) {
  // List the next of them.
  const int length = min(total - done, LISTED);
  for (int k = lane; k < chunk.count; k += LANES) {
    if (!counts[k]) continue;
    const int start = starts[k] - done, across = widths[k], inverse = mv::reciprocal(across);
#pragma unroll 1
    for (int i = max(-start, 0); i < min(int(counts[k]), length - start); ++i) {
      const mv::Place bin = mv::place(i, across, inverse);
      listed[start + i] = uint((k * PH + bin.row) * PW + bin.column + corners[k]) * uint(C);
    }
  }
  if (lane < READS) listed[length + lane] = 0;
  threadgroup_barrier(mem_flags::mem_threadgroup);

#pragma unroll 1
  for (int next = 0; next < length; next += READS) {
    mv::Items<T, V> value[READS];
    mv::Items<Winner, V> winner[READS];
#pragma unroll
    for (int r = 0; r < READS; ++r) {
      const uint at = listed[next + r] + own;
      winner[r] = mv::load_items<Winner, V>(places + at, 0);
      value[r] = mv::load_items<T, V>(values + at, 0);
    }
#pragma unroll
    for (int r = 0; r < READS; ++r) {
      const int from = next + r < length ? corner : H * W;
      int pixel[V];
      float sum[V];
      for (int v = 0; v < V; ++v) pixel[v] = pixels[min(uint(winner[r].item[v] - from), uint(beyond))];
      for (int v = 0; v < V; ++v) sum[v] = sums[pixel[v]][v][lane] + float(value[r].item[v]);
      for (int v = 0; v < V; ++v) sums[pixel[v]][v][lane] = sum[v];
    }
  }
  threadgroup_barrier(mem_flags::mem_threadgroup);
}

// Threads interleave their channels, so that each atomic add of a SIMD group is one run of memory.
gradient += (long(patch.image) * (H * W) + corner) * C + channels.first;
for (int c = lane; c < (total ? channels.count : 0); c += LANES) {
#pragma unroll 1
  for (int y = 0; y < ROWS; ++y) {
    for (int x = 0; x < COLUMNS; ++x) {
      const float sum = sums[y * COLUMNS + x][c % V][c / V];
      if (sum != 0.0f) mv::atomic_add(gradient, (y * W + x) * C + c, sum);
    }
  }
}
