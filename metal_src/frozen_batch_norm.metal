// Batch normalisation with fixed statistics, then perhaps a residual and a ReLU. Think of the input
// as a matrix with a column for each channel or, channels first, a row for each channel of each
// image. A threadgroup works out the factors for a tile of it, then each thread maps V neighbouring
// elements at a time.
// Groups: (tiles down × tiles across). Threads: (columns, rows).
//
// @input    input                         (N, H, W, C), or channels first
// @input    weight, bias, mean, variance  (C)
// @input    other                         like input; read only if ADDED or GATED
// @output   out                           like input
// @template T, V, CHANNELS_FIRST
// @template ADDED                         adds `other`
// @template GATED                         gives 0 where `other`, a ReLU's result, is 0
// @int      tile_rows, tile_columns       at most 256 along the axis of the channels
// @int      shifted                       0 leaves out the shift, which gives the derivative
// @int      rectified                     ends with a ReLU
// @float    eps
#include "pack.h"

threadgroup float scales[256];
threadgroup float shifts[256];

const int C = weight_shape[0], width = CHANNELS_FIRST ? input_shape[2] * input_shape[3] : C;
const long height = long(input_shape[0]) * (CHANNELS_FIRST ? C : input_shape[1] * input_shape[2]);
const int across = mv::ceil_div(width, tile_columns), tile = threadgroup_position_in_grid.x;
const long top = long(tile / across) * tile_rows;
const int left = tile % across * tile_columns, columns = min(tile_columns, width - left);
const int rows = height - top < long(tile_rows) ? int(height - top) : tile_rows;
const int lanes_x = threads_per_threadgroup.x, lanes_y = threads_per_threadgroup.y;

for (int i = thread_index_in_threadgroup; i < (CHANNELS_FIRST ? rows : columns); i += lanes_x * lanes_y) {
  const int c = CHANNELS_FIRST ? int((top + i) % C) : left + i;
  scales[i] = float(weight[c]) * precise::rsqrt(float(variance[c]) + eps);
  shifts[i] = shifted ? float(bias[c]) - float(mean[c]) * scales[i] : 0.0f;
}
threadgroup_barrier(mem_flags::mem_threadgroup);

const float lowest = rectified ? 0.0f : -INFINITY;
for (int i = thread_position_in_threadgroup.y; i < rows; i += lanes_y) {
  const long start = (top + i) * width + left;
  for (int j = thread_position_in_threadgroup.x * V; j < columns; j += lanes_x * V) {
    mv::Pack<V> pack = mv::load<V>(input + start, j);
    const mv::Pack<V> second = ADDED || GATED ? mv::load<V>(other + start, j) : mv::filled<V>(0.0f);
    for (int v = 0; v < V; ++v) {
      const int place = CHANNELS_FIRST ? i : j + v;
      const float y = fma(pack.item[v], scales[place], shifts[place]) + (ADDED ? second.item[v] : 0.0f);
      // A mask, since GCC vectorises no loop around one that ends in a choice.
      const bool off = GATED ? second.item[v] <= 0.0f : y < lowest;
      pack.item[v] = as_type<float>(as_type<uint>(y) & (off ? 0u : ~0u));
    }
    mv::store<T>(out + start, j, pack);
  }
}
