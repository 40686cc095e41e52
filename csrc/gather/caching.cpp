#include "gather/caching.h"

#include <algorithm>
#include <cmath>

#include "gather/gather.h"

namespace salient {
namespace {

constexpr int64_t kLookahead = 32;

}  // namespace

int64_t split_by_cache(Ids slot_of, Ids ids, MutableIds slots, MutableIds miss_positions,
                       MutableIds miss_ids) {
  int64_t misses = 0;
  for (int64_t i = 0; i < ids.size(); ++i) {
    if (i + kLookahead < ids.size() && in_range(ids[i + kLookahead], slot_of.size())) {
      slot_of.prefetch(ids[i + kLookahead]);
    }
    const int64_t id = ids[i];
    check_row(id, slot_of.size());
    const int64_t slot = slot_of[id];
    slots.set(i, std::max<int64_t>(slot, 0));
    // A hit writes these too, to be overwritten later: a branch here could not be predicted.
    miss_positions.set(misses, i);
    miss_ids.set(misses, id);
    misses += slot < 0;
  }
  return misses;
}

void spread_draws(const Csc& csc, std::span<const double> expanded, int64_t fanout,
                  std::span<double> draws) {
  constexpr double kNearlyCertain = 1 - 0x1p-40;  // Keeps the logarithm finite.
  for (int64_t target = 0; target < csc.num_targets(); ++target) {
    const Range range = csc.edges_into(target);
    const double chance = expanded.data()[target];
    if (chance == 0 || range.size() == 0) continue;
    const int64_t taken = fanout < 0 ? range.size() : std::min(fanout, range.size());
    const double share = static_cast<double>(taken) / static_cast<double>(range.size());
    const double each = -std::log1p(-std::min(chance * share, kNearlyCertain));
    for (int64_t position = range.begin; position < range.end; ++position) {
      draws.data()[csc.source_at(position)] += each;
    }
  }
}

}  // namespace salient
