// Lists the taps of a tile's rows and columns, and their weights, for any filter.
#include "resize_filter.h"

namespace mv {
namespace resize {

// This thread's place among those that share a loop.
struct Lane {
  int index, count;
};

// The rows or the columns of a tile: `count` results from `first` on, with `room` weights for each.
template <bool PILLOW>
struct Edge {
  Filter<PILLOW> filter;
  int first, count, room;
};

METAL_FUNC float sum_of(const threadgroup float* parts, int count) {
  float sum = 0.0f;
#pragma unroll 1
  for (int i = 0; i < count; ++i) sum += parts[i];
  return sum;
}

// The whole threadgroup fills `spans` and `weights`, with the rows first. `totals` is scratch, as long
// as the threads, the results and the taps that they span. A barrier follows the last write.
// A thread that is ALONE goes on from the result before.
template <bool ALONE, bool PILLOW>
METAL_FUNC void list_taps(threadgroup Span* spans, threadgroup float* weights, threadgroup float* totals,
                          Edge<PILLOW> rows, Edge<PILLOW> columns, bool transposed, Lane lane) {
  const int results = rows.count + columns.count;
#pragma unroll 1
  for (int i = lane.index; i < results; i += lane.count) {
    const Filter<PILLOW> filter = i < rows.count ? rows.filter : columns.filter;
    const int at = i < rows.count ? rows.first + i : columns.first + (i - rows.count);
    if (ALONE && transposed && i != 0 && i != rows.count) {
      spans[i].first = filter.passed_from(spans[i - 1].first, at, true);
      spans[i].end = filter.passed_from(spans[i - 1].end, at, false);
    } else {
      spans[i] = filter.taps(at, transposed);
    }
  }
  threadgroup_barrier(mem_flags::mem_threadgroup);
  const int y0 = spans[0].first, height = spans[rows.count - 1].end - y0;
  const int x0 = spans[rows.count].first, width = spans[results - 1].end - x0;

  // Some filters divide an output's weights by their total. In the transpose, those outputs are the taps.
  const bool normalised = max(rows.filter.kind, columns.filter.kind) >= AREA;
  const int split = sharing(height + width, lane.count), shared = sharing(results, lane.count);
  if (normalised && transposed) {
#pragma unroll 1
    for (int j = lane.index; j < (height + width) << split; j += lane.count) {
      const int i = j >> split;
      const Filter<PILLOW> filter = i < height ? rows.filter : columns.filter;
      totals[j] = filter.total(i < height ? y0 + i : x0 + (i - height), j - (i << split), 1 << split);
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);
  }

  // Forward, a second pass divides the weights by what the first has totalled in parts.
#pragma unroll 1
  for (int pass = 0; pass <= int(normalised && !transposed); ++pass) {
#pragma unroll 1
    for (int j = lane.index; j < results << shared; j += lane.count) {
      const int i = j >> shared, column = i - rows.count, at = column < 0 ? rows.first + i : columns.first + column;
      const Filter<PILLOW> filter = column < 0 ? rows.filter : columns.filter;
      threadgroup float* const listed = weights + (column < 0 ? i * rows.room : rows.count * rows.room + column * columns.room);
      const Span span = spans[i];
      float total = pass ? 1.0f / sum_of(totals + (i << shared), 1 << shared) : 0.0f;
#pragma unroll 1
      for (int k = j - (i << shared); k < span.end - span.first; k += 1 << shared) {
        if (pass) {
          listed[k] *= total;
          continue;
        }
        const int tap = span.first + k;
        float weight = filter.weight(transposed ? tap : at, transposed ? at : tap);
        if (normalised && transposed) {
          weight /= sum_of(totals + ((column < 0 ? tap - y0 : height + (tap - x0)) << split), 1 << split);
        }
        total += listed[k] = weight;
      }
      if (!pass && !transposed) totals[j] = total;
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);
  }
}

}  // namespace resize
}  // namespace mv
