// Resizes images or volumes with a filter of TAPS taps, or applies the transpose of that. A thread
// walks down a band of one column. It filters each row across, and keeps TAPS rows in a window:
// the taps of its next result or, transposed, the results that its next row adds to.
// Groups: (images × slices × bands × columns × channels, in tiles).
// Threads: (channels, columns, images), exactly a tile's worth, so this is not for the CPU.
//
// @input    input  (N, D, H, W, C), under any shape. Channels that come first count as images.
// @output   out    (N, OD, OH, OW, C)
// @template T, ROUNDING, TAPS, TRANSPOSED, VOLUME
// @template V, M            a thread takes V channels of M images
// @template READS           taps in flight together
// @template STEPS, WEIGHTS  the most rows in a walk, and the most weights of columns and slice
// @int      N, D, H, W, C, OD, OH, OW, tile_rows, row_tiles, column_tiles, slabs
// @int      batches         of READS taps, that a column or a slice has at most
// @int      slice_kind, row_kind, column_kind
// @float    slice_step, row_step, column_step, shift
#include "resize_window.h"

namespace rs = mv::resize;
threadgroup rs::Span spans[STEPS + 256 + 1];  // the rows walked, then the columns, then the slice
threadgroup float weights[STEPS * TAPS + WEIGHTS];
const int room = TRANSPOSED ? batches * READS : READS;

const uint3 lane = thread_position_in_threadgroup, lanes = threads_per_threadgroup;
const uint tile = threadgroup_position_in_grid.x, place = tile / uint(slabs), band = place / uint(column_tiles);
const uint plane = band / uint(row_tiles), stack = VOLUME ? plane / uint(OD) : plane;
const int left = int((place - band * column_tiles) * lanes.y), columns = min(int(lanes.y), OW - left);
const int top = int(band - plane * row_tiles) * tile_rows, bottom = top + min(tile_rows, OH - top);
const int slice = VOLUME ? int(plane - stack * OD) : 0;

// List the taps, padded with zeros. The rows walked are outputs of their filter, in either direction.
const auto row_filter = rs::plain<TAPS, TRANSPOSED>(row_kind, H, OH, row_step, shift);
const int first = TRANSPOSED ? row_filter.passed(top, true) : top;
const int steps = max((TRANSPOSED ? row_filter.passed(bottom - 1, false) : bottom) - first, 0);
const int threads = lanes.x * lanes.y * lanes.z, shared = rs::sharing(steps + columns + VOLUME, threads);
#pragma unroll 1
for (int j = thread_index_in_threadgroup; j < (steps + columns + VOLUME) << shared; j += threads) {
  const int i = j >> shared, column = i - steps;
  const bool deep = VOLUME && column == columns, turned = TRANSPOSED && column >= 0;
  const auto filter = rs::plain<TAPS, TRANSPOSED>(column < 0 ? row_kind : deep ? slice_kind : column_kind,
                                                  column < 0 ? H : deep ? D : W, column < 0 ? OH : deep ? OD : OW,
                                                  column < 0 ? row_step : deep ? slice_step : column_step, shift);
  const int at = column < 0 ? first + i : deep ? slice : left + column;
  const rs::Span span = filter.taps(at, turned);
  if (j == i << shared) spans[i] = span;
#pragma unroll 1
  for (int k = j - (i << shared); k < (column < 0 ? TAPS : room); k += 1 << shared) {
    weights[(column < 0 ? i * TAPS : STEPS * TAPS + column * room) + k] =
        k < span.end - span.first ? filter.weight(turned ? span.first + k : at, turned ? at : span.first + k) : 0.0f;
  }
}
threadgroup_barrier(mem_flags::mem_threadgroup);

const uint channel = ((tile - place * slabs) * lanes.x + lane.x) * V, image = (stack * lanes.z + lane.z) * M;
const int column = lane.y, images = N - int(image);
if (channel >= uint(C) || column >= columns || images <= 0) return;
const rs::Span span = spans[steps + column];
const int front = VOLUME ? spans[steps + columns].first : 0, depth = VOLUME ? spans[steps + columns].end - front : 1;
const int from_image = D * H * W * C, to_image = OD * OH * OW * C;
const int taps = depth ? span.end - span.first : 0;
const threadgroup float* const across = weights + STEPS * TAPS + column * room;
const threadgroup float* const through = weights + STEPS * TAPS + columns * room;
auto source = input + (long(image) * from_image + ((min(front, D - 1) * H * W + min(span.first, W - 1)) * C + channel));
auto target = out + (long(image) * to_image + (((slice * OH + top) * OW + left + column) * C + channel));

// Walk. `row` is that of the window's first line.
rs::Window<TAPS, V * M> window = {};
if (TRANSPOSED) {
  rs::Batch<V, M, READS> batch;
  int row = top + 1 - TAPS;
  source += min(first, H - 1) * (W * C);
  batch.read(source, steps ? taps : 0, C, images, from_image);
#pragma unroll 1
  for (int i = 0; i <= steps; ++i) {
    const int reached = i < steps ? spans[i].first : bottom;
#pragma unroll 1
    for (; row < reached; ++row) {
      if (row >= top) {
        rs::store_images<T, ROUNDING, V>(target, to_image, images, window.lines[0]);
        target += OW * C;
      }
      window.push(mv::filled<V * M>(0.0f));
    }
    if (i == steps) break;

    // Each batch is read a turn ahead. The last turn starts on the next row.
    mv::Pack<V * M> line = mv::filled<V * M>(0.0f);
    int k = 0, z = 0;
#pragma unroll 1
    do {
      batch.add_to(line, across + k, VOLUME ? through[z] : 1.0f);
      const int next_k = k + READS < taps ? k + READS : 0, next_z = next_k ? z : z + 1 < depth ? z + 1 : 0;
      const bool done = next_k + next_z == 0;
      source += (next_k - k) * C + ((next_z - z) * H + done) * (W * C);
      k = next_k;
      z = next_z;
      batch.read(source, i + done < steps ? taps - k : 0, C, images, from_image);
    } while (k + z);
    window.add(weights + i * TAPS, spans[i].end - row, line);
  }
} else {
  // Each line is read a turn ahead. Rows that no result needs are skipped.
  rs::Batch<V, M, READS> batches[VOLUME ? TAPS : 1] = {};
  const int last = spans[steps - 1].first;
  int read = 0;  // the row at `source`
  int row = spans[0].first - TAPS - 1;  // the first turn only reads
#pragma unroll 1
  for (int i = 0; i < steps; ++i, target += OW * C) {
    const rs::Span rows = spans[i];
#pragma unroll 1
    while (row < rows.first) {
      mv::Pack<V * M> line = mv::filled<V * M>(0.0f);
#pragma unroll
      for (int z = 0; z < (VOLUME ? TAPS : 1); ++z) batches[z].add_to(line, across, VOLUME ? through[z] : 1.0f);
      window.push(line);
      row = row + 1 < rows.first ? row + 1 : max(row + 1, spans[min(i + 1, steps - 1)].first - TAPS);
      const int next = min(row, H - 1 - TAPS) + TAPS;
      source += (next - read) * (W * C);
      read = next;
#pragma unroll
      for (int z = 0; z < (VOLUME ? TAPS : 1); ++z) {
        batches[z].read(source + (z < depth ? z : 0) * (H * W * C), z < depth && row < last ? taps : 0, C, images, from_image);
      }
    }
    rs::store_images<T, ROUNDING, V>(target, to_image, images, window.sum(weights + i * TAPS, rows.end - rows.first));
  }
}
