// RoIAlign and RoIWarp. A threadgroup lists the taps of a tile of bins, then each thread sums them
// for V channels of `run` bins, one below the other.
// Groups: (RoIs × tiles, channel slabs). Threads: see mv::Lanes.
//
// @input    input  (N, H, W, C), or channels first
// @input    rois   (K, 5)
// @output   out    (K, PH, PW, C), or channels first
// @template T, V, CHANNELS_FIRST
// @int      PH, PW, rule, ratio, tile_rows, tile_columns, slab, run
// @float    scale
// @float    stray  the result for a RoI that names no image
#include "roi_gather.h"

threadgroup mv::TapList lists[2];

const int N = input_shape[0], C = input_shape[CHANNELS_FIRST ? 1 : 3];
const int H = input_shape[CHANNELS_FIRST ? 2 : 1], W = input_shape[CHANNELS_FIRST ? 3 : 2];
const auto map = mv::layout<CHANNELS_FIRST>(H, W, C);
const auto pooled = mv::layout<CHANNELS_FIRST>(PH, PW, C);
const mv::Lanes lane = mv::lanes<CHANNELS_FIRST>(thread_position_in_threadgroup, threads_per_threadgroup);
const mv::Tile tile = mv::tile(threadgroup_position_in_grid, PH, PW, C, tile_rows, tile_columns, slab);

const auto roi = rois + long(tile.roi) * 5;
const int n = mv::image_index(roi[0], N);
const mv::Sampling how = {rule, ratio, scale};
const mv::Side rows = {PH, H, 0, map.row}, columns = {PW, W, 0, map.column};
mv::list_tile(lists, how, roi, n >= 0, rows, columns, tile, lane, thread_index_in_threadgroup);
threadgroup_barrier(mem_flags::mem_threadgroup);

mv::gather_tile<T, V>(map, input + long(max(n, 0)) * (H * W * C), pooled, out + long(tile.roi) * (PH * PW * C),
                      lists, tile, run, lane, n == mv::NO_SUCH_IMAGE ? stray : 0.0f);
