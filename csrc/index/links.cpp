#include "index/links.h"

#include <numeric>
#include <stdexcept>

#include "message.h"

namespace salient {
namespace {

int64_t checked_target(Links links, int64_t i, int64_t num_targets) {
  const int64_t target = links.targets[i];
  if (!in_range(target, num_targets)) {
    throw std::invalid_argument(message("A link ends at node ", target,
                                        ", but node ids must lie in [0, ", num_targets, ")."));
  }
  return target;
}

}  // namespace

void LinkSet::assign(Links links) {
  links_.clear();
  for (int64_t i = 0; i < links.size(); ++i)
    links_.emplace_back(links.targets[i], links.sources[i]);
  std::ranges::sort(links_);
}

std::span<const LinkSet::Link> LinkSet::into(int64_t target) const {
  const auto found = std::ranges::equal_range(links_, target, {}, &Link::first);
  return {found.begin(), found.end()};
}

void find_links(const Csc& csc, Links links, std::span<bool> found) {
  for (int64_t i = 0; i < links.size(); ++i) {
    const int64_t source = links.sources[i];
    auto [position, end] = csc.edges_into(checked_target(links, i, csc.num_targets()));
    while (position < end && csc.sources[position] != source) ++position;
    found.data()[i] = position < end;
  }
}

std::vector<int64_t> order_links(Links links, int64_t num_targets, bool distinct) {
  std::vector<int64_t> ends(static_cast<size_t>(num_targets));
  for (int64_t i = 0; i < links.size(); ++i) ++ends.data()[checked_target(links, i, num_targets)];
  std::exclusive_scan(ends.begin(), ends.end(), ends.begin(), int64_t{0});

  using Entry = std::pair<int64_t, int64_t>;  // Source and position.
  std::vector<Entry> grouped(static_cast<size_t>(links.size()));
  for (int64_t i = 0; i < links.size(); ++i) {
    grouped.data()[ends.data()[links.targets[i]]++] = {links.sources[i], i};
  }

  std::vector<int64_t> positions;
  positions.reserve(grouped.size());
  Entry* begin = grouped.data();
  for (const int64_t group_end : ends) {
    Entry* const end = grouped.data() + group_end;
    std::sort(begin, end);
    for (const Entry* entry = begin; entry != end; ++entry) {
      const bool repeat = entry != begin && entry->first == entry[-1].first;
      if (!(distinct && repeat)) positions.push_back(entry->second);
    }
    begin = end;
  }
  return positions;
}

}  // namespace salient
