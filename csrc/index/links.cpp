#include "index/links.h"

#include <numeric>
#include <stdexcept>
#include <tuple>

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
  positions_.clear();
  found_.assign(links_.size(), std::nullopt);
}

std::span<const LinkSet::Link> LinkSet::into(int64_t target) const {
  const auto found = std::ranges::equal_range(links_, target, {}, &Link::first);
  return {found.begin(), found.end()};
}

std::optional<std::span<const int64_t>> LinkSet::positions_in(const Csc& csc, int64_t target,
                                                              Range range) {
  const std::span<const Link> links = into(target);
  if (links.empty()) return std::nullopt;
  std::optional<Range>& found = found_.data()[links.data() - links_.data()];
  if (!found) {
    const int64_t first = std::ssize(positions_);
    for (auto [position, end] = csc.edges_into(target); position < end; ++position) {
      if (has_source(links, csc.sources[position])) positions_.push_back(position);
    }
    found = Range{first, std::ssize(positions_)};
  }
  const int64_t *const begin = positions_.data() + found->begin, *const end = begin + found->size();
  return std::span(std::lower_bound(begin, end, range.begin),
                   std::lower_bound(begin, end, range.end));
}

void find_links(const Csc& csc, Links links, std::span<bool> found) {
  std::vector<std::tuple<int64_t, int64_t, int64_t>> sought;  // Target, source and number.
  for (int64_t i = 0; i < links.size(); ++i) {
    sought.emplace_back(checked_target(links, i, csc.num_targets()), links.sources[i], i);
  }
  std::ranges::sort(sought);
  std::ranges::fill(found, false);
  const auto source_of = [](const auto& link) { return std::get<1>(link); };
  for (auto first = sought.begin(), last = first; first != sought.end(); first = last) {
    const int64_t target = std::get<0>(*first);
    while (last != sought.end() && std::get<0>(*last) == target) ++last;
    for (auto [position, end] = csc.edges_into(target); position < end; ++position) {
      const int64_t source = csc.sources[position];
      if (source < source_of(*first) || source > source_of(last[-1])) continue;
      for (const auto& link : std::ranges::equal_range(first, last, source, {}, source_of)) {
        found.data()[std::get<2>(link)] = true;
      }
    }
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
