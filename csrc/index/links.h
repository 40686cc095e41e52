// This file has operations on lists of links, which are (source, target) pairs.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "column.h"
#include "index/csc.h"

namespace salient {

// The two columns have equal lengths.
struct Links {
  Ids sources;
  Ids targets;

  int64_t size() const { return sources.size(); }
};

// This holds a small set of links, which are looked up by target.
class LinkSet {
 public:
  using Link = std::pair<int64_t, int64_t>;  // Target, then source.

  void assign(Links links);
  bool empty() const { return links_.empty(); }
  std::span<const Link> into(int64_t target) const;

  // Returns the ascending positions in `range` of the edges into `target` that are among the links,
  // or nothing if no link ends there. The result is valid until the next call. A target's edges are
  // read only once, however many of a batch's trees it is in, so `csc` must stay the same until the
  // next `assign`.
  std::optional<std::span<const int64_t>> positions_in(const Csc& csc, int64_t target, Range range);

  static bool has_source(std::span<const Link> links, int64_t source) {
    return std::ranges::binary_search(links, source, {}, &Link::second);
  }

 private:
  std::vector<Link> links_;
  std::vector<int64_t> positions_;
  // At a target's first link, this has the target's range of positions_.
  std::vector<std::optional<Range>> found_;
};

// Sets found[i] to whether link i is an edge of `csc`. Reads each target's edges once.
void find_links(const Csc& csc, Links links, std::span<bool> found);

// Returns the links' positions, ordered by target, then source, then position. With `distinct`, it
// keeps only the first copy of each link. Targets must lie in [0, num_targets).
std::vector<int64_t> order_links(Links links, int64_t num_targets, bool distinct);

}  // namespace salient
