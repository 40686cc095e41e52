#include "sample/inducer.h"

#include <algorithm>
#include <limits>
#include <stdexcept>

#include "message.h"

namespace salient {
namespace {

// While one node's edges are scanned, those of the node `kLookahead` rows later are prefetched.
constexpr int64_t kLookahead = 4, kMostPrefetchedEdges = 256, kEdgesPerLine = 8;

// Writes the positions in `range` whose sources are members, and returns how many there are. Every
// position is written to the next free place, which only one that is kept then takes.
int64_t keep_members(const Csc& csc, Range range, const Members& members, int64_t* out) {
  int64_t size = 0;
  for (int64_t position = range.begin; position < range.end; ++position) {
    out[size] = position;
    size += members.contains(csc.source_at(position));
  }
  return size;
}

}  // namespace

Inducer::Inducer(const Csc& csc, int64_t max_size)
    : csc_(csc), max_size_(max_size), members_(csc.num_sources) {
  if (csc.num_sources != csc.num_targets()) throw std::invalid_argument("the index is not square");
  if (max_size >= std::numeric_limits<Row>::max()) throw std::invalid_argument("max_size is large");
}

void Inducer::induce(Ids nodes, std::span<const int64_t> bounds, bool sorts) {
  if (nodes.size() > max_size_) throw BatchTooLarge(max_size_);
  edges_.clear();
  candidates_.resize(nodes.size());
  for (int64_t row = 0; row < nodes.size(); ++row) {
    if (!in_range(nodes[row], csc_.num_sources)) {
      throw std::invalid_argument(message("A subgraph has node ", nodes[row],
                                          ", but node ids must lie in [0, ", csc_.num_sources,
                                          ")."));
    }
    candidates_[row] = csc_.edges_into(nodes[row]);
  }
  for (size_t i = 1; i < bounds.size(); ++i) {
    const Range rows{bounds[i - 1], bounds[i]};
    if (rows.begin < 0 || rows.end < rows.begin || rows.end > nodes.size()) {
      throw std::invalid_argument("the bounds do not match the nodes");
    }
    add_subgraph(nodes, rows);
  }
  if (sorts) edges_.sort_by_source(0);
}

void Inducer::add_subgraph(Ids nodes, Range rows) {
  const Csc csc = csc_;  // The writes below cannot alias a copy.
  members_.assign(nodes, rows);
  const int64_t first = edges_.ids.size();
  int64_t size = first;
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    if (row + kLookahead < rows.end) {
      const Range ahead = candidates_[row + kLookahead];
      const int64_t end = std::min(ahead.end, ahead.begin + kMostPrefetchedEdges);
      for (int64_t at = ahead.begin; at < end; at += kEdgesPerLine) csc.prefetch(at);
    }
    const Range range = candidates_[row];
    edges_.ids.resize(size + range.size());
    int64_t* const kept = edges_.ids.data() + size;
    const int64_t count = keep_members(csc, range, members_, kept);
    size += count;
    edges_.ids.resize(size);
    if (size > max_size_ - nodes.size()) throw BatchTooLarge(max_size_);
    std::fill_n(edges_.targets.extend(count), count, static_cast<Row>(row));
    Row* const sources = edges_.sources.extend(count);
    for (int64_t i = 0; i < count; ++i) {
      sources[i] = members_.slot_of(csc.source_at(kept[i]));
      kept[i] = csc.edge_id_at(kept[i]);
    }
  }
  // In a loop of their own, these scattered reads do not share the cache with the graph's edges.
  for (int64_t i = first; i < size; ++i) edges_.sources[i] = members_.row_in(edges_.sources[i]);
}

}  // namespace salient
