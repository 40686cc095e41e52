// This file has the native objects that Python holds. Each keeps alive the arrays that it borrows.
#pragma once

#include <nanobind/nanobind.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "gather/gather.h"
#include "index/csc.h"
#include "python/arrays.h"
#include "python/gil.h"
#include "sample/sampler.h"

namespace salient::python {

struct BoundCsc {
  BoundCsc(Input offsets, Input sources, std::optional<Input> edge_ids, int64_t num_sources)
      : csc{contiguous<const int64_t>(offsets), ids(sources),
            edge_ids ? ids(*edge_ids, length(sources)) : Ids{}, num_sources},
        arrays{offsets, sources, edge_ids.value_or(Input{})} {
    if (csc.offsets.empty()) throw nb::value_error("offsets need at least one entry");
  }

  Csc csc;
  std::vector<Input> arrays;
};

struct BoundRelation {
  BoundRelation(size_t source_type, size_t target_type, const BoundCsc& index,
                std::vector<int64_t> fanouts, std::optional<Input> times,
                std::optional<std::pair<Input, Input>> weights_and_totals)
      : arrays(index.arrays) {
    relation.source_type = source_type;
    relation.target_type = target_type;
    relation.csc = index.csc;
    relation.fanouts = std::move(fanouts);
    if (times) relation.times = contiguous<const int64_t>(arrays.emplace_back(*times));
    if (weights_and_totals) {
      const auto& [values, totals] = *weights_and_totals;
      relation.weights = weights(arrays.emplace_back(values));
      relation.weight_totals = contiguous<const double>(arrays.emplace_back(totals));
    }
  }

  Relation relation;
  std::vector<Input> arrays;
};

class BoundSampler {
 public:
  BoundSampler(const std::vector<int64_t>& num_nodes, std::vector<BoundRelation> relations,
               const Options& options)
      : relations_(std::move(relations)), sampler_(num_nodes, unbound(relations_), options) {}

  auto sample(const std::vector<std::pair<size_t, Input>>& seeds, std::optional<Input> seed_times,
              const std::vector<std::pair<Input, Input>>& excluded, uint64_t random_key,
              bool cuts_last_hop) {
    Request request;
    for (const auto& [type, nodes] : seeds) request.seeds.push_back({type, ids(nodes)});
    if (seed_times) request.seed_times = ids(*seed_times);
    for (const auto& [sources, targets] : excluded) {
      request.excluded.push_back(links(sources, targets));
    }
    request.random_key = random_key;
    request.cuts_last_hop = cuts_last_hop;

    const ReleasedGil released;
    sampler_.sample(request);
    std::vector<std::vector<int64_t>> node_hops, edge_hops;
    for (const NodeSet& nodes : sampler_.nodes()) node_hops.push_back(nodes.hop_sizes());
    for (const EdgeSet& edges : sampler_.edges()) edge_hops.push_back(edges.hop_sizes);
    return std::tuple(std::move(node_hops), std::move(edge_hops), sampler_.num_cut_edges());
  }

  void write(const std::vector<std::pair<Output, std::optional<Output>>>& nodes,
             const std::vector<std::tuple<Output, Output, Output>>& edges,
             std::optional<Input> tree_labels,
             std::optional<std::pair<Output, Output>> neighbors) const {
    Destination destination;
    for (const auto& [node_ids, trees] : nodes) {
      destination.nodes.push_back({ids(node_ids), trees ? ids(*trees) : MutableIds{}});
    }
    for (const auto& [sources, targets, edge_ids] : edges) {
      destination.edges.push_back({ids(sources), ids(targets), ids(edge_ids)});
    }
    if (tree_labels) destination.tree_labels = ids(*tree_labels);
    if (neighbors) {
      destination.neighbors = ids(neighbors->first);
      destination.neighbor_bounds = ids(neighbors->second);
    }
    // Handing the GIL over takes longer than writing a small batch.
    std::optional<ReleasedGil> released;
    if (sampler_.size() > 16'384) released.emplace();
    sampler_.write(destination);
  }

 private:
  static std::vector<Relation> unbound(const std::vector<BoundRelation>& bound) {
    std::vector<Relation> relations;
    for (const BoundRelation& each : bound) relations.push_back(each.relation);
    return relations;
  }

  std::vector<BoundRelation> relations_;
  Sampler sampler_;
};

struct BoundStridedRows {
  BoundStridedRows(Input rows, size_t axis)
      : array(rows),
        source(static_cast<const std::byte*>(rows.data()), static_cast<int64_t>(rows.itemsize()),
               axes_of(rows), axis) {}

  static std::vector<StridedRows::Axis> axes_of(const Input& rows) {
    std::vector<StridedRows::Axis> axes;
    for (size_t i = 0; i < rows.ndim(); ++i) {
      axes.push_back({static_cast<int64_t>(rows.shape(i)),
                      rows.stride(i) * static_cast<int64_t>(rows.itemsize())});
    }
    return axes;
  }

  Input array;
  StridedRows source;
};

}  // namespace salient::python
