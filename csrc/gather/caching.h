// This file finds which rows a feature cache should keep, and which of a batch's rows it has.
#pragma once

#include <cstdint>
#include <span>

#include "column.h"
#include "index/csc.h"

namespace salient {

// Looks each id up in `slot_of`, where a negative entry is a miss. Writes its slot, or 0 for a
// miss, and lists the misses' positions and ids. Every output is as long as `ids`. Returns the
// number of misses.
int64_t split_by_cache(Ids slot_of, Ids ids, MutableIds slots, MutableIds miss_positions,
                       MutableIds miss_ids);

// Computes the expectation of one hop of sampling. Target t is expanded with probability
// expanded[t] and then takes each of its edges with probability fanout / degree. Adds to draws[s]
// the expected number of edges taken from source s, rescaled so that exp(-draws[s]) is the chance
// of none.
void spread_draws(const Csc& csc, std::span<const double> expanded, int64_t fanout,
                  std::span<double> draws);

}  // namespace salient
