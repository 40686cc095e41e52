// This file has the passes over a whole graph that build a Csc and the arrays that go with it.
#pragma once

#include <cstdint>
#include <span>

#include "column.h"
#include "index/csc.h"

namespace salient {

// Returns the first i with ids[i] < ids[i - 1], or -1 if the ids never descend.
int64_t first_descent(Ids ids);

// Groups edges by target, keeping their order within each group. `offsets` has one entry more than
// there are targets. Needs two bytes of scratch per edge.
void group_by_target(Ids sources, Ids targets, std::span<int64_t> offsets,
                     MutableIds grouped_sources, MutableIds edge_ids, int threads);

// Orders each target's edges by time, keeping the order of ties. `times` is indexed by source node
// if `by_source`, and otherwise by edge id.
void order_by_time(const Csc& csc, Ids times, bool by_source, MutableIds ordered_sources,
                   MutableIds ordered_edge_ids, std::span<int64_t> ordered_times, int threads);

// Writes the running total of `weights`, which are in position order, anew for each target.
void accumulate_weights(const Csc& csc, Weights weights, std::span<double> totals, int threads);

}  // namespace salient
