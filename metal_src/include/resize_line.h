// Resizes signals of a few channels on a CPU's lone thread, with a NEAREST or LINEAR filter. Few
// elements share each tap, so listing taps is most of the work. Here that is one vectorised loop over
// the outputs, and the transpose scatters along the same list.
#include "resize_list.h"
#include "resize_round.h"

namespace mv {
namespace resize {

// The `results` of `images` signals of V channels. `from` and `to` are the elements in a signal.
template <typename T, int V, int ROUNDING, int KIND, bool PILLOW, typename From>
METAL_FUNC void lines(From source, int from, device T* target, int to, int images, Edge<PILLOW> results, bool transposed) {
  constexpr int LISTED = 1024;
  int lower[LISTED], upper[LISTED];  // each output's two inputs, which are one at an edge
  float shares[LISTED];              // the weight of the upper
  float sums[(LISTED + 2) * V];      // with a spare pixel at each end, for taps beyond the piece
  Filter<PILLOW> filter = results.filter;
  filter.kind = KIND;  // a constant, which leaves no branch in the filter

  const int piece = transposed ? LISTED / results.room : LISTED;
  for (int done = 0; done < results.count; done += piece) {
    const int left = results.first + done, count = min(piece, results.count - done);
    const int first = transposed ? filter.passed(left, true) : left;
    const int outputs = transposed ? filter.passed(left + count - 1, false) - first : count;
    for (int o = 0; o < outputs; ++o) {
      const Span span = filter.reads(first + o);
      lower[o] = span.first;
      upper[o] = span.end - 1;
      shares[o] = fraction(filter.centre(first + o) - filter.shift);
    }

    for (long n = 0; n < images; ++n) {
      const From read = source + n * from;
      const auto write = target + (n * to + left * V);
      if (!transposed) {
        for (int o = 0; o < outputs; ++o) {
          for (int v = 0; v < V; ++v) {
            const float a = float(read[lower[o] * V + v]), b = float(read[upper[o] * V + v]);
            const bool both = KIND == LINEAR && lower[o] != upper[o];
            write[o * V + v] = T(rounded<ROUNDING>(both ? fma(shares[o], b, (1.0f - shares[o]) * a) : a));
          }
        }
        continue;
      }
      for (int i = 0; i < (count + 2) * V; ++i) sums[i] = 0.0f;
      for (int o = 0; o < outputs; ++o) {
        const bool both = KIND == LINEAR && lower[o] != upper[o];
        const int at = (lower[o] - left + 1) * V;
        for (int v = 0; v < V; ++v) {
          const float given = float(read[(first + o) * V + v]);
          sums[at + v] += both ? (1.0f - shares[o]) * given : given;
          if (both) sums[at + V + v] += shares[o] * given;
        }
      }
      for (int i = 0; i < count * V; ++i) write[i] = T(sums[V + i]);
    }
  }
}

}  // namespace resize
}  // namespace mv
