#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "buffer.h"
#include "column.h"
#include "index/csc.h"
#include "index/links.h"
#include "random.h"
#include "sample/edge_set.h"
#include "sample/node_set.h"
#include "sample/picking.h"

namespace salient {

// A relation is one edge type, and says how to sample it.
struct Relation {
  size_t source_type = 0;
  size_t target_type = 0;
  Csc csc;
  std::vector<int64_t> fanouts;    // One per hop.
  std::span<const int64_t> times;  // By position, ascending for each target; empty if timeless.
  Weights weights;                 // By position; empty if uniform.
  std::span<const double> weight_totals;
};

struct Options {
  size_t hops = 0;
  bool replace = false;
  bool labor = false;  // Within a hop, nodes prefer the same neighbours.
  bool disjoint = false;
  bool induced = false;      // Return every edge among the sampled nodes.
  bool newest = false;       // Only the newest `fanout` edges are candidates.
  bool strict_time = false;  // An edge at exactly its seed's time is too late.
  std::optional<int64_t> time_window;
  int64_t max_size = 0;  // The most seeds and edges, together, that a batch may have.
  // Each hop expands every node so far, and sorts each one's edges by source. This needs a graph of
  // one relation.
  bool layerwise = false;
};

struct Request {
  struct Seeds {
    size_t type;
    Ids nodes;
  };
  std::vector<Seeds> seeds;     // Trees are numbered in this order.
  Ids seed_times;               // One per seed; needed if any relation has times.
  std::vector<Links> excluded;  // One per relation, or none at all.
  uint64_t random_key = 0;
  // The last hop's edges are picked, but join the batch only through `Destination::neighbors`. This
  // needs a directional batch of one relation, with at least one hop.
  bool cuts_last_hop = false;
};

// This says where a result is written. It has one entry per node type and per relation, each of
// exactly the result's size.
struct Destination {
  struct Nodes {
    MutableIds ids;
    MutableIds trees;  // May be empty.
  };
  std::vector<Nodes> nodes;
  std::vector<EdgeDestination> edges;  // For a layerwise batch, one per hop.
  Ids tree_labels;                     // What to write for each tree; if empty, its number.
  // If the last hop was cut, these get every edge's source as a node's id, and each row's range of
  // them.
  MutableIds neighbors;
  MutableIds neighbor_bounds;
};

// Samples multi-hop neighbourhoods along incoming edges. A homogeneous graph is the case of one
// node type and one relation. A sampler keeps its scratch space and its last result, so it serves
// one thread at a time; the graph's arrays are borrowed and shared.
//
// Sampling is bound by memory latency. Each hop is therefore four passes, each of which knows its
// addresses far enough ahead to prefetch them: find the candidates, pick among them, read the
// picked edges, and give their sources rows.
class Sampler {
 public:
  Sampler(const std::vector<int64_t>& num_nodes, std::vector<Relation> relations, Options options);
  Sampler(const Sampler&) = delete;

  // The result depends only on the request, never on earlier calls.
  void sample(const Request& request);
  void write(const Destination& destination) const;

  const std::vector<NodeSet>& nodes() const { return nodes_; }
  const std::vector<EdgeSet>& edges() const { return edges_; }
  int64_t size() const { return claimed_; }
  int64_t num_cut_edges() const { return is_cut_ ? neighbours_.size() : 0; }

 private:
  // This is a node with more candidates than its fanout.
  struct Crowded {
    Row number;
    Row first_edge;
  };

  void start(const Request& request);
  void expand(size_t relation, int64_t fanout, Ids seed_times, bool is_cut);
  void write_neighbors(MutableIds ids, MutableIds bounds) const;
  void find_candidates(const Relation& relation, Range rows);
  void keep_timely_candidates(const Relation& relation, Range rows, Ids seed_times);
  void admit_candidates(EdgeSet& edges, Fanout fanout);
  bool is_plain(size_t relation, Fanout fanout) const;
  void pick_plain_edges(EdgeSet& edges, Range rows, int64_t first, int64_t fanout,
                        UniformPicker picker);
  template <typename Picker>
  void pick_edges(size_t relation, Range rows, int64_t first, Fanout fanout, Picker picker);
  void read_edges(const Csc& csc, int64_t* positions, int64_t count);
  void induce(size_t relation);
  void claim(int64_t count);

  const std::vector<Relation> relations_;
  const Options options_;
  std::vector<NodeSet> nodes_;
  std::vector<EdgeSet> edges_;
  std::vector<LinkSet> excluded_;
  Random random_;
  std::vector<uint64_t> labor_keys_;  // For each node type, in this hop.
  int64_t num_seeds_ = 0;
  int64_t claimed_ = 0;
  bool is_cut_ = false;
  Buffer<Range> candidates_;  // For each row being expanded.
  Buffer<Crowded> crowded_;
  Buffer<int64_t> neighbours_;  // For each edge picked in this pass.
};

}  // namespace salient
