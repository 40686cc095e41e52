#include "sample/hgt.h"

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <utility>

#include "sample/node_set.h"
#include "sample/picking.h"

namespace salient {
namespace {

// As in PyG, only so many of a node's edges, drawn afresh each time, get a budget or join a batch.
constexpr int64_t kMostEdges = 50;
constexpr int64_t kLookahead = 32;

// Candidates are the nodes of one type that have been sampled or have a budget.
struct Candidates {
  explicit Candidates(int64_t num_nodes) : numbers(num_nodes) { numbers.reset(1); }

  NodeSet numbers;
  std::vector<float> budgets;  // Both vectors are indexed by a node's row in `numbers`.
  std::vector<Row> rows;       // A node that is not in the batch has kAbsent.
};

class HgtSampler {
 public:
  HgtSampler(const std::vector<int64_t>& num_nodes, const std::vector<Relation>& relations,
             Random random)
      : relations_(relations), random_(random), picker_({kMostEdges, false}, random_.fork()) {
    for (const int64_t count : num_nodes) candidates_.emplace_back(count);
    for (const Relation& relation : relations) {
      if (relation.csc.num_sources != num_nodes.at(relation.source_type) ||
          relation.csc.num_targets() != num_nodes.at(relation.target_type)) {
        throw std::invalid_argument("an index does not match the node counts");
      }
    }
    sample_.nodes.resize(num_nodes.size());
    sample_.edges.resize(relations.size());
    spread_.resize(num_nodes.size());
  }

  void add_seeds(Request::Seeds seeds) {
    Candidates& own = candidates_.at(seeds.type);
    own.numbers.add_seeds(seeds.nodes, 0);
    for (int64_t row = 0; row < seeds.nodes.size(); ++row) {
      sample_.nodes[seeds.type].push_back(seeds.nodes[row]);
      own.rows.push_back(static_cast<Row>(row));
    }
    own.budgets.resize(own.rows.size());
  }

  // Spreads the budgets of the nodes that were added since the last call.
  void spread_budgets() {
    for (const Relation& relation : relations_) {
      pick_edges(relation, spread_[relation.target_type]);
      Candidates& own = candidates_[relation.source_type];
      numbers_.resize(sources_.size());
      own.numbers.add_sources(sources_.data(), own.numbers, nullptr, sources_.size(),
                              numbers_.data());
      own.budgets.resize(static_cast<size_t>(own.numbers.size()));
      own.rows.resize(own.budgets.size(), kAbsent);
      for (int64_t edge = 0; const int64_t count : edge_counts_) {
        for (const int64_t end = edge + count; edge < end; ++edge) {
          own.budgets.data()[numbers_[edge]] += 1.0f / static_cast<float>(count);
        }
      }
    }
    for (size_t type = 0; type < spread_.size(); ++type) spread_[type] = sample_.nodes[type].size();
  }

  // Ordering by exponential times at the weights' rates gives successive weighted draws.
  void take(size_t type, int64_t count) {
    Candidates& own = candidates_[type];
    times_.clear();
    for (size_t number = 0; count > 0 && number < own.rows.size(); ++number) {
      if (own.rows[number] != kAbsent) continue;
      const float budget = own.budgets[number];
      const float wait = -std::log(static_cast<float>(1 - random_.fraction()));
      times_.emplace_back(wait / (budget * budget), static_cast<Row>(number));
    }
    const auto last = times_.begin() + std::clamp<int64_t>(count, 0, std::ssize(times_));
    std::nth_element(times_.begin(), last, times_.end());
    std::sort(times_.begin(), last);
    for (const auto& [time, number] : std::span(times_.begin(), last)) {
      own.rows.data()[number] = static_cast<Row>(sample_.nodes[type].size());
      sample_.nodes[type].push_back(own.numbers.id(number));
    }
  }

  HgtSample finish() && {
    // Few nodes are sampled, so their own tables are much smaller than the candidates'.
    std::vector<HashTable<uint64_t>> rows(sample_.nodes.size());
    for (size_t type = 0; type < rows.size(); ++type) {
      rows[type].clear(2 * std::ssize(sample_.nodes[type]));
      for (Row row = 0; const int64_t node : sample_.nodes[type]) {
        rows[type].insert(static_cast<uint64_t>(node), row++);
      }
    }
    for (size_t i = 0; i < relations_.size(); ++i) {
      const Relation& relation = relations_[i];
      EdgeSet& edges = sample_.edges[i];
      pick_edges(relation, 0);
      int64_t edge = 0;
      for (Row target = 0; const int64_t count : edge_counts_) {
        for (const int64_t end = edge + count; edge < end; ++edge) {
          const Row source = rows[relation.source_type].find(static_cast<uint64_t>(sources_[edge]));
          if (source == kAbsent) continue;
          *edges.sources.extend(1) = source;
          *edges.targets.extend(1) = target;
          *edges.ids.extend(1) = relation.csc.edge_id_at(positions_[edge]);
        }
        ++target;
      }
    }
    return std::move(sample_);
  }

 private:
  // Picks edges into the relation's targets from row `first` on.
  void pick_edges(const Relation& relation, size_t first) {
    const auto targets = std::span(sample_.nodes[relation.target_type]).subspan(first);
    edge_counts_.clear();
    positions_.resize(std::ssize(targets) * kMostEdges);
    int64_t size = 0;
    for (const int64_t target : targets) {
      edge_counts_.push_back(
          picker_.pick(relation.csc.edges_into(target), positions_.data() + size));
      size += edge_counts_.back();
    }
    sources_.resize(size);
    for (int64_t i = 0; i < size; ++i) {
      if (i + kLookahead < size) relation.csc.sources.prefetch(positions_[i + kLookahead]);
      sources_[i] = relation.csc.source_at(positions_[i]);
    }
  }

  const std::vector<Relation>& relations_;
  Random random_;
  UniformPicker picker_;
  std::vector<Candidates> candidates_;
  std::vector<size_t> spread_;  // For each type, how many of its nodes have given their budgets.
  HgtSample sample_;
  std::vector<int64_t> edge_counts_;
  Buffer<int64_t> positions_;
  Buffer<int64_t> sources_;
  Buffer<Row> numbers_;
  std::vector<std::pair<float, Row>> times_;
};

}  // namespace

HgtSample sample_hgt(const std::vector<int64_t>& num_nodes, const std::vector<Relation>& relations,
                     const std::vector<std::vector<int64_t>>& counts, Request::Seeds seeds,
                     Random random) {
  HgtSampler sampler(num_nodes, relations, random);
  sampler.add_seeds(seeds);
  for (size_t hop = 0; hop < counts.at(0).size(); ++hop) {
    sampler.spread_budgets();
    for (size_t type = 0; type < num_nodes.size(); ++type) {
      sampler.take(type, counts.at(type).at(hop));
    }
  }
  return std::move(sampler).finish();
}

}  // namespace salient
