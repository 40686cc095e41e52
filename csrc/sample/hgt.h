// This file has the sampler of the Heterogeneous Graph Transformer (Hu et al., WWW 2020).
//
// Each sampled node spreads a budget of 1 over its sources. A hop then takes a fixed number of
// nodes of each type, without replacement and in proportion to the squares of their budgets.
#pragma once

#include <cstdint>
#include <vector>

#include "column.h"
#include "random.h"
#include "sample/edge_set.h"
#include "sample/sampler.h"

namespace salient {

struct HgtSample {
  HgtSample() = default;
  HgtSample(HgtSample&&) = default;  // A vector of edge sets only claims that it can be copied.

  std::vector<std::vector<int64_t>> nodes;  // For each type, in the order of sampling.
  std::vector<EdgeSet> edges;               // For each relation.
};

// `counts[type][hop]` is the number of nodes to take. The relations' fanouts are not used.
HgtSample sample_hgt(const std::vector<int64_t>& num_nodes, const std::vector<Relation>& relations,
                     const std::vector<std::vector<int64_t>>& counts, Request::Seeds seeds,
                     Random random);

}  // namespace salient
