namespace mv {

// A group's place when the grid runs backwards. A second pass over an array then starts where the
// first one ended, on the elements that are still in the cache.
METAL_FUNC uint3 reversed(uint3 group, uint3 groups) {
  const uint3 opposite = {groups.x - 1 - group.x, groups.y - 1 - group.y, groups.z - 1 - group.z};
  return opposite;
}

}  // namespace mv
