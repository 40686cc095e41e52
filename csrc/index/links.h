// Operations on lists of (source, target) pairs.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "column.h"
#include "index/csc.h"

namespace salient {

// Two columns of equal length.
struct Links {
  Ids sources;
  Ids targets;

  int64_t size() const { return sources.size(); }
};

// A small set of links, looked up by target.
class LinkSet {
 public:
  using Link = std::pair<int64_t, int64_t>;  // Target, then source.

  void assign(Links links);
  bool empty() const { return links_.empty(); }
  std::span<const Link> into(int64_t target) const;

  static bool has_source(std::span<const Link> links, int64_t source) {
    return std::ranges::binary_search(links, source, {}, &Link::second);
  }

 private:
  std::vector<Link> links_;
};

// Sets found[i] to whether link i is an edge of `csc`. Costs the degree of each link's target.
void find_links(const Csc& csc, Links links, std::span<bool> found);

// The links' positions, ordered by target, then source, then position. With `distinct`, only the
// first copy of each link. Targets must lie in [0, num_targets).
std::vector<int64_t> order_links(Links links, int64_t num_targets, bool distinct);

}  // namespace salient
