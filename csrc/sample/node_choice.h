// This file chooses the nodes of a subgraph, as GraphSAINT (Zeng et al., ICLR 2020) and ShaDow
// (Zeng et al., NeurIPS 2021) do. Each subgraph's nodes are distinct and ascend.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "column.h"
#include "index/csc.h"
#include "random.h"
#include "sample/picking.h"

namespace salient {

// In `outgoing` a node owns the edges that leave it, and in `incoming` those that enter it.

// Returns the nodes of `count` walks from uniform starts. A walk stays at a node that no edge
// leaves.
std::vector<int64_t> walk_nodes(const Csc& outgoing, int64_t count, int64_t length, Random random);

// Returns the sources of `count` uniformly drawn edges.
std::vector<int64_t> edge_sources(const Csc& outgoing, int64_t count, Random random);

// Returns the ends of `count` edges, each drawn in proportion to its source's in-degree plus its
// target's out-degree. `totals` has the running sum of each node's in-degree times its out-degree.
std::vector<int64_t> edge_ends(const Csc& outgoing, const Csc& incoming,
                               std::span<const double> totals, int64_t count, Random random);

struct Neighborhoods {
  std::vector<int64_t> nodes;
  std::vector<int64_t> bounds;  // These cut `nodes` into each seed's nodes.
  std::vector<int64_t> roots;   // Each seed's own place among `nodes`.
};

// Returns a neighbourhood for each seed. A node is expanded each time that it is drawn.
Neighborhoods neighborhoods(const Csc& incoming, Ids seeds, int64_t depth, Fanout fanout,
                            int64_t max_size, Random random);

}  // namespace salient
