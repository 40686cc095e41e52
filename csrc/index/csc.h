#pragma once

#include <cstdint>
#include <span>
#include <stdexcept>

#include "column.h"
#include "message.h"

namespace salient {

// A range is a run of consecutive positions in a Csc.
struct Range {
  int64_t begin;
  int64_t end;

  int64_t size() const { return end - begin; }
  int64_t operator[](int64_t i) const { return begin + i; }
  Range last(int64_t count) const { return {size() > count ? end - count : begin, end}; }
};

// A Csc holds the edges of one type, grouped by target. The arrays are borrowed and may come from a
// damaged file, so offsets and ids are checked as they are read.
struct Csc {
  std::span<const int64_t> offsets;  // Target t owns positions offsets[t] to offsets[t + 1].
  Ids sources;
  Ids edge_ids;  // The user's number for each position; empty when it is the position itself.
  int64_t num_sources = 0;

  int64_t num_targets() const { return std::ssize(offsets) - 1; }

  // `target` must lie in [0, num_targets()).
  Range edges_into(int64_t target) const {
    const Range range{offsets.data()[target], offsets.data()[target + 1]};
    if (range.begin < 0 || range.end < range.begin || range.end > sources.size()) [[unlikely]] {
      fail("the edges of node ", target, " run from ", range.begin, " to ", range.end,
           ", but there are ", sources.size());
    }
    return range;
  }

  void prefetch(int64_t position) const {
    sources.prefetch(position);
    if (!edge_ids.empty()) edge_ids.prefetch(position);
  }

  int64_t source_at(int64_t position) const {
    const int64_t source = sources[position];
    if (!in_range(source, num_sources)) [[unlikely]] {
      fail("edge ", position, " starts at node ", source, ", but there are ", num_sources);
    }
    return source;
  }

  int64_t edge_id_at(int64_t position) const {
    if (edge_ids.empty()) return position;
    const int64_t id = edge_ids[position];
    if (!in_range(id, sources.size())) [[unlikely]] {
      fail("edge ", position, " has id ", id, ", but there are ", sources.size());
    }
    return id;
  }

  // Reads everything once, for a reader that cannot check as it goes.
  void check() const {
    for (int64_t target = 0; target < num_targets(); ++target) edges_into(target);
    for (int64_t position = 0; position < sources.size(); ++position) {
      source_at(position);
      edge_id_at(position);
    }
  }

 private:
  template <typename... Parts>
  [[noreturn, gnu::cold, gnu::noinline]] static void fail(Parts... parts) {
    throw std::invalid_argument(message("The graph's index is damaged: ", parts..., "."));
  }
};

}  // namespace salient
