#include "sample/sampler.h"

#include <algorithm>
#include <limits>
#include <stdexcept>
#include <utility>

#include "message.h"
#include "sample/labor.h"
#include "sample/time_search.h"

namespace salient {
namespace {

constexpr int64_t kReadLookahead = 96;
constexpr int64_t kPickLookahead = 3;
constexpr int64_t kMostPlainFanout = 32;

void require(bool condition, const char* problem) {
  if (!condition) throw std::invalid_argument(problem);
}

template <typename Value>
void fill(MutableIds out, int64_t size, const Value& value) {
  require(out.size() == size, "an output does not match the sample");
  out.fill(value);
}

int64_t saturating_difference(int64_t time, int64_t window) {
  constexpr int64_t kEarliest = std::numeric_limits<int64_t>::min();
  return time < kEarliest + window ? kEarliest : time - window;
}

}  // namespace

Sampler::Sampler(const std::vector<int64_t>& num_nodes, std::vector<Relation> relations,
                 Options options)
    : relations_(std::move(relations)),
      options_(options),
      edges_(relations_.size()),
      excluded_(relations_.size()),
      labor_keys_(options.labor ? num_nodes.size() : 0) {
  require(options.max_size < std::numeric_limits<Row>::max(), "max_size does not fit a row");
  require(options.time_window.value_or(0) >= 0, "time_window is negative");
  require(!(options.induced && options.disjoint), "an induced batch cannot be disjoint");
  require(!(options.labor && options.replace), "LABOR samples without replacement");
  require(!options.layerwise || relations_.size() == 1, "a layerwise batch has one relation");
  for (const int64_t count : num_nodes) {
    require(count >= 0, "a node count is negative");
    nodes_.emplace_back(count);
  }
  for (const Relation& relation : relations_) {
    const int64_t num_edges = relation.csc.sources.size();
    require(relation.csc.num_sources == num_nodes.at(relation.source_type) &&
                relation.csc.num_targets() == num_nodes.at(relation.target_type),
            "an index does not match the node counts");
    require(relation.fanouts.size() == options.hops, "a relation needs one fanout per hop");
    require(relation.times.empty() || (options.disjoint && std::ssize(relation.times) == num_edges),
            "times need a disjoint batch and one entry per edge");
    require(relation.weights.empty() || (relation.weights.size() == num_edges &&
                                         std::ssize(relation.weight_totals) == num_edges),
            "weights and their totals need one entry per edge");
  }
}

void Sampler::sample(const Request& request) {
  start(request);
  for (size_t hop = 0; hop < options_.hops; ++hop) {
    const bool is_cut = is_cut_ && hop + 1 == options_.hops;
    for (uint64_t& key : labor_keys_) key = random_.next();
    for (size_t i = 0; i < relations_.size(); ++i) {
      expand(i, relations_[i].fanouts[hop], request.seed_times, is_cut);
    }
    if (is_cut) return;
    for (NodeSet& nodes : nodes_) nodes.end_hop();
  }
  if (options_.induced) {
    for (size_t i = 0; i < relations_.size(); ++i) induce(i);
  }
}

void Sampler::write(const Destination& destination) const {
  const Ids labels = destination.tree_labels;
  require(labels.empty() || labels.size() == num_seeds_, "tree labels need one entry per seed");
  for (size_t type = 0; type < nodes_.size(); ++type) {
    const NodeSet& nodes = nodes_[type];
    const auto& [ids, trees] = destination.nodes.at(type);
    fill(ids, nodes.size(), [&](int64_t row) { return nodes.id(row); });
    if (trees.empty()) continue;
    fill(trees, nodes.size(),
         [&](int64_t row) { return labels.empty() ? nodes.tree(row) : labels[nodes.tree(row)]; });
  }
  for (size_t relation = 0; relation < edges_.size(); ++relation) {
    const EdgeSet& edges = edges_[relation];
    if (options_.layerwise) {
      int64_t first = 0;
      for (size_t hop = 0; hop < edges.hop_sizes.size(); first += edges.hop_sizes[hop++]) {
        edges.write(first, edges.hop_sizes[hop], destination.edges.at(hop));
      }
    } else {  // `sources` gives the count, since the targets and the ids also cover a cut hop.
      edges.write(0, edges.sources.size(), destination.edges.at(relation));
    }
  }
  if (is_cut_) write_neighbors(destination.neighbors, destination.neighbor_bounds);
}

void Sampler::write_neighbors(MutableIds ids, MutableIds bounds) const {
  const NodeSet& nodes = nodes_[0];
  const EdgeSet& edges = edges_[0];
  const int64_t kept = edges.sources.size(), all = edges.targets.size();
  fill(ids, all,
       [&](int64_t i) { return i < kept ? nodes.id(edges.sources[i]) : neighbours_[i - kept]; });
  int64_t edge = 0;
  fill(bounds, nodes.size() + 1, [&](int64_t row) {
    while (edge < all && edges.targets[edge] < row) ++edge;
    return edge;
  });
}

void Sampler::start(const Request& request) {
  is_cut_ = request.cuts_last_hop;
  require(!is_cut_ || (nodes_.size() == 1 && relations_.size() == 1 && options_.hops > 0 &&
                       !options_.induced),
          "this batch's last hop cannot be cut");
  num_seeds_ = 0;
  for (const auto& seeds : request.seeds) num_seeds_ += seeds.nodes.size();
  claimed_ = 0;
  claim(num_seeds_);
  random_ = Random(request.random_key);

  for (NodeSet& nodes : nodes_) nodes.reset(options_.disjoint ? num_seeds_ : 1);
  for (int64_t first_tree = 0; const auto& seeds : request.seeds) {
    nodes_.at(seeds.type).add_seeds(seeds.nodes, first_tree);
    first_tree += seeds.nodes.size();
  }
  for (NodeSet& nodes : nodes_) nodes.end_hop();

  for (size_t i = 0; i < relations_.size(); ++i) {
    require(relations_[i].times.empty() || request.seed_times.size() == num_seeds_,
            "temporal sampling needs one time per seed");
    excluded_[i].assign(request.excluded.empty() ? Links{} : request.excluded.at(i));
    edges_[i].clear();
  }
}

void Sampler::expand(size_t index, int64_t count, Ids seed_times, bool is_cut) {
  const Relation& relation = relations_[index];
  const NodeSet& targets = nodes_[relation.target_type];
  const Range frontier = options_.layerwise ? Range{0, targets.size()} : targets.frontier();
  const Range rows = count == 0 ? Range{0, 0} : frontier;
  const Fanout fanout{count, options_.replace};
  EdgeSet& edges = edges_[index];
  const int64_t first = edges.ids.size();

  find_candidates(relation, rows);
  if (!relation.times.empty()) keep_timely_candidates(relation, rows, seed_times);
  admit_candidates(edges, fanout);

  if (options_.labor) {
    pick_edges(index, rows, first, fanout,
               LaborPicker(fanout, random_.fork(), labor_keys_[relation.source_type],
                           relation.csc.sources, relation.weights));
  } else if (is_plain(index, fanout)) {
    pick_plain_edges(edges, rows, first, count, UniformPicker(fanout, random_.fork()));
  } else if (relation.weights.empty()) {
    pick_edges(index, rows, first, fanout, UniformPicker(fanout, random_.fork()));
  } else {
    pick_edges(index, rows, first, fanout,
               WeightedPicker(fanout, random_.fork(), relation.weights, relation.weight_totals));
  }

  const int64_t picked = edges.ids.size() - first;
  read_edges(relation.csc, edges.ids.data() + first, picked);
  if (is_cut) return;
  nodes_[relation.source_type].add_sources(neighbours_.data(), targets,
                                           edges.targets.data() + first, picked,
                                           edges.sources.extend(picked));
  edges.hop_sizes.push_back(picked);
  if (options_.layerwise) edges.sort_by_source(first);
}

void Sampler::find_candidates(const Relation& relation, Range rows) {
  const NodeSet& targets = nodes_[relation.target_type];
  candidates_.clear();
  Range* candidates = candidates_.extend(rows.size());
  for (int64_t i = 0; i < rows.size(); ++i) {
    if (i + kReadLookahead < rows.size()) {
      __builtin_prefetch(relation.csc.offsets.data() + targets.id(rows[i + kReadLookahead]));
    }
    candidates[i] = relation.csc.edges_into(targets.id(rows[i]));
  }
}

void Sampler::keep_timely_candidates(const Relation& relation, Range rows, Ids seed_times) {
  const NodeSet& targets = nodes_[relation.target_type];
  const auto seed_time = [&](int64_t i) { return seed_times[targets.tree(rows[i])]; };
  Range* candidates = candidates_.data();
  const bool strict = options_.strict_time;
  search_times(
      relation.times.data(), candidates, rows.size(),
      [&](int64_t i, int64_t time) { return strict ? time < seed_time(i) : time <= seed_time(i); },
      [&](int64_t i, int64_t position) { candidates[i].end = position; });
  if (!options_.time_window) return;
  const int64_t window = *options_.time_window;
  search_times(
      relation.times.data(), candidates, rows.size(),
      [&](int64_t i, int64_t time) { return time < saturating_difference(seed_time(i), window); },
      [&](int64_t i, int64_t position) { candidates[i].begin = position; });
}

// Makes room for the most that can be picked, refusing a batch that explodes before it allocates.
void Sampler::admit_candidates(EdgeSet& edges, Fanout fanout) {
  int64_t most = 0;
  for (int64_t i = 0; i < candidates_.size(); ++i) {
    most += std::min(fanout.quota(candidates_[i].size()), options_.max_size + 1);
  }
  claim(most);
  edges.ids.extend(most + kMostPlainFanout);
  edges.targets.extend(most + kMostPlainFanout);
}

bool Sampler::is_plain(size_t index, Fanout fanout) const {
  return relations_[index].weights.empty() && excluded_[index].empty() && !options_.newest &&
         !fanout.replace && fanout.count > 0 && fanout.count <= kMostPlainFanout;
}

// Does what `pick_edges` does, without a branch on the degree, which the processor cannot predict.
// Every node first takes a whole fanout of positions, and the next overwrites those that it lacks.
// Then the nodes that have more than a fanout draw.
void Sampler::pick_plain_edges(EdgeSet& edges, Range rows, int64_t size, int64_t fanout,
                               UniformPicker picker) {
  constexpr int64_t kStep = 8;
  static_assert(kMostPlainFanout % kStep == 0);
  int64_t* const ids = edges.ids.data();
  Row* const targets = edges.targets.data();
  const Range* const candidates = candidates_.data();
  crowded_.clear();
  Crowded* next = crowded_.extend(rows.size());
  for (int64_t i = 0; i < rows.size(); ++i) {
    const Range range = candidates[i];
    for (int64_t at = 0; at < fanout; at += kStep) {
      for (int64_t j = 0; j < kStep; ++j) ids[size + at + j] = range.begin + at + j;
      std::fill_n(targets + size + at, kStep, static_cast<Row>(rows[i]));
    }
    *next = {static_cast<Row>(i), static_cast<Row>(size)};
    next += range.size() > fanout;
    size += std::min(range.size(), fanout);
  }
  for (const Crowded each : std::span(crowded_.data(), next)) {
    picker.pick(candidates[each.number], ids + each.first_edge);
  }
  edges.ids.resize(size);
  edges.targets.resize(size);
}

// Leaves the picked positions in `ids`, from `first` on.
template <typename Picker>
void Sampler::pick_edges(size_t index, Range rows, int64_t first, Fanout fanout, Picker picker) {
  const Relation& relation = relations_[index];
  const NodeSet& targets = nodes_[relation.target_type];
  LinkSet& excluded = excluded_[index];
  EdgeSet& edges = edges_[index];
  const bool newest = options_.newest && !relation.times.empty() && fanout.count > 0;
  int64_t size = first;
  for (int64_t i = 0; i < rows.size(); ++i) {
    if (i + kPickLookahead < rows.size()) picker.prefetch(candidates_[i + kPickLookahead]);
    const auto pick = [&](auto candidates) {
      return picker.pick(newest ? candidates.last(fanout.count) : candidates,
                         edges.ids.data() + size);
    };
    const Range range = candidates_[i];
    std::optional<std::span<const int64_t>> holes;
    if (!excluded.empty()) holes = excluded.positions_in(relation.csc, targets.id(rows[i]), range);
    const int64_t count =
        holes ? pick(RangeWithHoles{range.begin, *holes, 0, range.size() - std::ssize(*holes)})
              : pick(range);
    std::fill_n(edges.targets.data() + size, count, static_cast<Row>(rows[i]));
    size += count;
  }
  edges.ids.resize(size);
  edges.targets.resize(size);
}

// Reads each position's source into neighbours_, and replaces the position by its edge id.
void Sampler::read_edges(const Csc& shared, int64_t* positions, int64_t count) {
  const Csc csc = shared;  // The writes below cannot alias a copy.
  neighbours_.clear();
  int64_t* neighbours = neighbours_.extend(count);
  for (int64_t i = 0; i < count; ++i) {
    if (i + kReadLookahead < count) csc.prefetch(positions[i + kReadLookahead]);
    neighbours[i] = csc.source_at(positions[i]);
    positions[i] = csc.edge_id_at(positions[i]);
  }
}

void Sampler::induce(size_t index) {
  const Relation& relation = relations_[index];
  const NodeSet& sources = nodes_[relation.source_type];
  const NodeSet& targets = nodes_[relation.target_type];
  EdgeSet& edges = edges_[index];
  edges.clear();
  find_candidates(relation, {0, targets.size()});
  for (int64_t row = 0; row < targets.size(); ++row) {
    const Range range = candidates_[row];
    const auto hidden = excluded_[index].into(targets.id(row));
    for (int64_t position = range.begin; position < range.end; ++position) {
      const int64_t source = relation.csc.source_at(position);
      const Row source_row = sources.find(source);
      if (source_row < 0 || LinkSet::has_source(hidden, source)) continue;
      claim(1);
      *edges.sources.extend(1) = source_row;
      *edges.targets.extend(1) = static_cast<Row>(row);
      *edges.ids.extend(1) = relation.csc.edge_id_at(position);
    }
  }
  edges.hop_sizes.push_back(edges.ids.size());
}

void Sampler::claim(int64_t count) {
  if (count > options_.max_size - claimed_) throw BatchTooLarge(options_.max_size);
  claimed_ += count;
}

}  // namespace salient
