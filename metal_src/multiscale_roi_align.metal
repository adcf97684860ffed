// RoIAlign on a pyramid: roi_align.metal, on the one map that each RoI's area picks.
// Groups: (RoIs × tiles, channel slabs). Threads: see mv::Lanes.
//
// @input    map0, map1, map2, map3, map4  (N, H, W, C) each, or channels first; the first LEVELS count
// @input    rois  (K, 5)
// @output   out   (K, PH, PW, C), or channels first
// @template T, V, CHANNELS_FIRST, LEVELS
// @int      PH, PW, rule, ratio, tile_rows, tile_columns, slab, run
// @float    scale0, scale1, scale2, scale3, scale4
// @float    area0, area1, area2, area3, area4, area5  map i takes the areas in [area i, area i+1)
// @float    stray  the result for a RoI that names no image
#include "roi_gather.h"

threadgroup mv::TapList lists[2];

const int N = map0_shape[0], C = map0_shape[CHANNELS_FIRST ? 1 : 3];
const auto pooled = mv::layout<CHANNELS_FIRST>(PH, PW, C);
const mv::Lanes lane = mv::lanes<CHANNELS_FIRST>(thread_position_in_threadgroup, threads_per_threadgroup);
const mv::Tile tile = mv::tile(threadgroup_position_in_grid, PH, PW, C, tile_rows, tile_columns, slab);

// Pick the level.
const auto roi = rois + long(tile.roi) * 5;
const int n = mv::image_index(roi[0], N);
const float area = mv::area(roi);
const int level = min(int(area >= area1) + int(area >= area2) + int(area >= area3) + int(area >= area4), LEVELS - 1);
constexpr int Y = CHANNELS_FIRST ? 2 : 1, X = Y + 1;
const int H = mv::pick(level, map0_shape[Y], map1_shape[Y], map2_shape[Y], map3_shape[Y], map4_shape[Y]);
const int W = mv::pick(level, map0_shape[X], map1_shape[X], map2_shape[X], map3_shape[X], map4_shape[X]);
const auto map = mv::layout<CHANNELS_FIRST>(H, W, C);

const mv::Sampling how = {rule, ratio, mv::pick(level, scale0, scale1, scale2, scale3, scale4)};
const mv::Side rows = {PH, H, 0, map.row}, columns = {PW, W, 0, map.column};
const bool wanted = n >= 0 && area >= area0 && area < area5;
mv::list_tile(lists, how, roi, wanted, rows, columns, tile, lane, thread_index_in_threadgroup);
threadgroup_barrier(mem_flags::mem_threadgroup);

// A tiny map is in another address space than the rest. One pointer serves those in the first's.
const long image = long(max(n, 0)) * (H * W * C);
const float blank = n == mv::NO_SUCH_IMAGE ? stray : 0.0f;
out += long(tile.roi) * (PH * PW * C);
if (level == 1 && !mv::alike(map0, map1)) {
  mv::gather_tile<T, V>(map, map1 + image, pooled, out, lists, tile, run, lane, blank);
} else if (level == 2 && !mv::alike(map0, map2)) {
  mv::gather_tile<T, V>(map, map2 + image, pooled, out, lists, tile, run, lane, blank);
} else if (level == 3 && !mv::alike(map0, map3)) {
  mv::gather_tile<T, V>(map, map3 + image, pooled, out, lists, tile, run, lane, blank);
} else if (level == 4 && !mv::alike(map0, map4)) {
  mv::gather_tile<T, V>(map, map4 + image, pooled, out, lists, tile, run, lane, blank);
} else {
  const auto picked = mv::pick(level, map0, mv::like(map0, map1), mv::like(map0, map2), mv::like(map0, map3), mv::like(map0, map4));
  mv::gather_tile<T, V>(map, picked + image, pooled, out, lists, tile, run, lane, blank);
}
