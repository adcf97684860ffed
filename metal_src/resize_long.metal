// Resizes one axis whose results have too many taps to list, or applies the transpose of that.
// A threadgroup shares out the taps of one result, for a strip of what lies inside that axis.
// Groups: (any number). Threads: (packs of the strip, taps), with a power of two for the taps.
//
// @input    input  (outer, length, inner), under any shape
// @output   out    (outer, results, inner)
// @template T, V, ROUNDING
// @int      outer, length, results, inner, strip, transposed, kind
// @int      dividing  the input has the shape of `out`, and is only divided by the totals of the weights
// @float    step, residue, shift, radius
#include "long_sum.h"
#include "resize_filter.h"
#include "resize_round.h"

namespace rs = mv::resize;
threadgroup float partial[V + 1][256];  // each thread's sums, then its total of weights

const auto filter =
    rs::filter<(ROUNDING >= rs::AS_PILLOW)>(kind, length, results, transposed, step, residue, shift, radius);
const int x = thread_position_in_threadgroup.x, xs = threads_per_threadgroup.x;
const int y = thread_position_in_threadgroup.y, ys = threads_per_threadgroup.y;
const int strips = mv::ceil_div(inner, strip), lane = y * xs + x;

for (long job = threadgroup_position_in_grid.x; job < long(outer) * results * strips; job += threadgroups_per_grid.x) {
  const long line = job / strips, item = line / results;
  const int start = int(job - line * strips) * strip, count = min(strip, inner - start);
  const rs::Span span = filter.taps(int(line - item * results), transposed);
  const int at = int(line - item * results);
  const uint taps = uint(span.end - span.first);
  const auto source = input + (dividing ? line : item * length + min(span.first, length - 1)) * inner + start;

  for (int done = 0; done < count; done += xs * V) {
    // Threads interleave their elements, so that loads coalesce at any alignment.
    const int i = done + x, mine = min(mv::ceil_div(max(count - i, 0), xs), V);
    mv::LongSum<V> sum = {};
    mv::LongSum<1> weights = {};
    for (uint next = y; next < taps && mine;) {  // unsigned, since the last step may pass 2^31
      for (const uint end = min(next + uint(mv::PART_TERMS * ys), taps); next < end; next += ys) {
        const int k = int(next), tap = span.first + k;
        const float weight = transposed ? filter.weight(tap, at) / filter.total(tap, 0, 1) : filter.weight(at, tap);
        weights.part.item[0] += weight;
        if (dividing) continue;
        if (mine == V) {
          mv::accumulate(sum.part, weight, mv::load_every<V>(source, k * inner + i, xs));
        } else {
          for (int v = 0; v < V; ++v) {
            if (v < mine) sum.part.item[v] += weight * float(source[k * inner + i + v * xs]);
          }
        }
      }
      sum.carry();
      weights.carry();
    }

    // Add up the threads' shares, in a fixed order.
    for (int v = 0; v < V; ++v) partial[v][lane] = sum.total.item[v];
    partial[V][lane] = weights.total.item[0];
    for (int reach = ys / 2; reach > 0; reach /= 2) {
      threadgroup_barrier(mem_flags::mem_threadgroup);
      for (int v = 0; v <= V && y < reach; ++v) partial[v][lane] += partial[v][lane + reach * xs];
    }
    const float divisor = kind >= rs::AREA && !transposed ? partial[V][lane] : 1.0f;
    for (int v = 0; v < mine && y == 0; ++v) {
      const float value = dividing ? float(source[i + v * xs]) : partial[v][lane];
      out[line * inner + start + i + v * xs] = T(rs::rounded<ROUNDING>(value / divisor));
    }
    threadgroup_barrier(mem_flags::mem_threadgroup);
  }
}
