#pragma once

#include <cstdint>
#include <span>

#include "buffer.h"
#include "column.h"
#include "index/csc.h"
#include "sample/edge_set.h"
#include "sample/members.h"

namespace salient {

// Finds every edge among some nodes. It keeps its scratch space and its last result, so it serves
// one thread at a time.
class Inducer {
 public:
  Inducer(const Csc& csc, int64_t max_size);

  // The nodes from `bounds[i]` up to `bounds[i + 1]` make up subgraph i, and no edge joins two
  // subgraphs. Each target's edges keep the index's order, unless `sorts` orders them by source.
  void induce(Ids nodes, std::span<const int64_t> bounds, bool sorts);

  const EdgeSet& edges() const { return edges_; }

 private:
  void add_subgraph(Ids nodes, Range rows);

  const Csc csc_;
  const int64_t max_size_;
  Members members_;
  Buffer<Range> candidates_;
  EdgeSet edges_;
};

}  // namespace salient
