// channel_shuffle for a CPU, whose compiler turns these loops into vector code. A thread takes a
// row at a time: a pixel or, channels first, a plane. Groups: (runs of rows).
//
// @input    input  (N, H, W, C), or channels first
// @output   out    like input
// @template GROUPS, INVERSE, CHANNELS_FIRST
// @int      per_group  rows

const int C = input_shape[CHANNELS_FIRST ? 1 : 3], size = C / GROUPS;
const int width = CHANNELS_FIRST ? input_shape[2] * input_shape[3] : C;
const long rows = long(input_shape[0]) * (CHANNELS_FIRST ? C : input_shape[1] * input_shape[2]);
const long first = long(threadgroup_position_in_grid.x) * per_group;
const int count = int(min(long(per_group), rows - first));

for (int i = thread_position_in_threadgroup.x; i < count; i += int(threads_per_threadgroup.x)) {
  const long row = first + i;
  const auto to = out + row * width;
  if (CHANNELS_FIRST) {
    const int c = int(row % C), source = INVERSE ? c % size * GROUPS + c / size : c % GROUPS * size + c / GROUPS;
    const auto from = input + (row - c + source) * width;
    for (int j = 0; j < width; ++j) to[j] = from[j];
  } else {
    const auto from = input + row * width;
    for (int s = 0; s < size; ++s) {
      for (int g = 0; g < GROUPS; ++g) {
        const int grouped = g * size + s, shuffled = s * GROUPS + g;
        to[INVERSE ? grouped : shuffled] = from[INVERSE ? shuffled : grouped];
      }
    }
  }
}
