// Position-sensitive RoIAlign: roi_align.metal, where each bin has its own C channels.
// Groups: (RoIs × tiles, channel slabs). Threads: see mv::Lanes.
//
// @input    input  N images of H × W pixels with PH × PW × C values, in any order of those axes
// @input    rois   (K, 5)
// @output   out    (K, PH, PW, C), or channels first
// @template T, V, CHANNELS_FIRST
// @template STRIDED  false if a bin's channels are neighbours, in whole packs
// @int      H, W, C, PH, PW, rule, ratio, tile_rows, tile_columns, slab, run
// @int      pixel_step, bin_step, channel_step  elements from one to the next in `input`
// @float    scale
// @float    stray  the result for a RoI that names no image
#include "roi_gather.h"

threadgroup mv::TapList lists[2];

const mv::Layout<STRIDED> map = {W * pixel_step, pixel_step, STRIDED ? channel_step : 1};
const auto pooled = mv::layout<CHANNELS_FIRST>(PH, PW, C);
const mv::Lanes lane = mv::lanes<CHANNELS_FIRST>(thread_position_in_threadgroup, threads_per_threadgroup);
const mv::Tile tile = mv::tile(threadgroup_position_in_grid, PH, PW, C, tile_rows, tile_columns, slab);

const auto roi = rois + long(tile.roi) * 5;
const int n = mv::image_index(roi[0], input_shape[0]);
const mv::Sampling how = {rule, ratio, scale};
const mv::Side rows = {PH, H, PW * bin_step, map.row}, columns = {PW, W, bin_step, map.column};
mv::list_tile(lists, how, roi, n >= 0, rows, columns, tile, lane, thread_index_in_threadgroup);
threadgroup_barrier(mem_flags::mem_threadgroup);

const auto image = input + long(max(n, 0)) * (H * W * PH * PW * C);
mv::gather_tile<T, V>(map, image, pooled, out + long(tile.roi) * (PH * PW * C), lists, tile, run, lane,
                      n == mv::NO_SUCH_IMAGE ? stray : 0.0f);
