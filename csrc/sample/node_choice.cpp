#include "sample/node_choice.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <stdexcept>

#include "message.h"
#include "sample/edge_set.h"

namespace salient {
namespace {

constexpr size_t kLookahead = 16;

void make_distinct(std::vector<int64_t>& nodes) {
  std::ranges::sort(nodes);
  nodes.erase(std::unique(nodes.begin(), nodes.end()), nodes.end());
}

// Many nodes are sorted faster by marking them, and then reading the marks in order.
void make_distinct(std::vector<int64_t>& nodes, int64_t num_nodes) {
  if (std::ssize(nodes) * 1024 < num_nodes) return make_distinct(nodes);
  std::vector<uint64_t> marks(static_cast<size_t>(num_nodes / 64 + 1));
  for (const int64_t node : nodes) marks.data()[node >> 6] |= uint64_t{1} << (node & 63);
  nodes.clear();
  for (int64_t first = 0; uint64_t word : marks) {
    for (; word != 0; word &= word - 1) nodes.push_back(first + std::countr_zero(word));
    first += 64;
  }
}

void require_square(const Csc& csc) {
  if (csc.num_sources != csc.num_targets()) throw std::invalid_argument("the index is not square");
}

}  // namespace

std::vector<int64_t> walk_nodes(const Csc& outgoing, int64_t count, int64_t length, Random random) {
  require_square(outgoing);
  std::vector<int64_t> nodes, positions;
  if (outgoing.num_sources == 0) return nodes;
  for (int64_t i = 0; i < count; ++i) nodes.push_back(random.below(outgoing.num_sources));
  // All walks advance together, so that the reads of one need not wait for those of another.
  for (size_t first = 0; length > 0 && first < nodes.size(); --length) {
    positions.clear();
    for (; first < nodes.size(); ++first) {
      const int64_t ahead = nodes[std::min(first + kLookahead, nodes.size() - 1)];
      __builtin_prefetch(outgoing.offsets.data() + ahead);
      const Range range = outgoing.edges_into(nodes[first]);
      if (range.size() > 0) positions.push_back(range[random.below(range.size())]);
    }
    for (size_t i = 0; i < positions.size(); ++i) {
      outgoing.sources.prefetch(positions[std::min(i + kLookahead, positions.size() - 1)]);
      nodes.push_back(outgoing.source_at(positions[i]));
    }
  }
  make_distinct(nodes, outgoing.num_sources);
  return nodes;
}

std::vector<int64_t> edge_sources(const Csc& outgoing, int64_t count, Random random) {
  std::vector<int64_t> nodes;
  const auto starts = outgoing.offsets.first(outgoing.offsets.size() - 1);
  if (outgoing.sources.empty() || starts.empty()) return nodes;
  std::vector<int64_t> positions;
  for (int64_t i = 0; i < count; ++i) positions.push_back(random.below(outgoing.sources.size()));
  // All the binary searches advance together, so that the reads of one wait for no other's.
  nodes.resize(positions.size());
  for (int64_t span = std::ssize(starts); span > 1; span -= span / 2) {
    for (size_t i = 0; i < nodes.size(); ++i) {
      const int64_t ahead = nodes[std::min(i + kLookahead, nodes.size() - 1)];
      __builtin_prefetch(starts.data() + ahead + span / 2);
      // This is a product, since a branch would be mispredicted half of the time.
      nodes[i] += (starts.data()[nodes[i] + span / 2] <= positions[i]) * (span / 2);
    }
  }
  make_distinct(nodes, outgoing.num_targets());
  return nodes;
}

// Summed over the edges that leave a node, the sources' in-degrees come to that node's product of
// degrees. So do the targets' out-degrees over the edges that enter it. An edge is therefore drawn
// by drawing a node by that product, then a side of it, and then one of the edges on that side.
std::vector<int64_t> edge_ends(const Csc& outgoing, const Csc& incoming,
                               std::span<const double> totals, int64_t count, Random random) {
  require_square(outgoing);
  require_square(incoming);
  if (std::ssize(totals) != outgoing.num_sources || incoming.num_sources != outgoing.num_sources) {
    throw std::invalid_argument("totals need one entry per node");
  }
  std::vector<int64_t> nodes;
  for (int64_t i = 0; i < count && !totals.empty(); ++i) {
    const auto found = std::ranges::upper_bound(totals, random.fraction() * totals.back());
    const int64_t node = std::min(found - totals.begin(), std::ssize(totals) - 1);
    const Csc& side = random.below(2) == 0 ? outgoing : incoming;
    const Range range = side.edges_into(node);
    if (range.size() == 0) continue;
    nodes.push_back(node);
    nodes.push_back(side.source_at(range[random.below(range.size())]));
  }
  make_distinct(nodes, outgoing.num_sources);
  return nodes;
}

Neighborhoods neighborhoods(const Csc& incoming, Ids seeds, int64_t depth, Fanout fanout,
                            int64_t max_size, Random random) {
  require_square(incoming);
  Neighborhoods out{{}, {0}, {}};
  UniformPicker picker(fanout, random);
  std::vector<int64_t> found, frontier, positions;
  for (int64_t i = 0; i < seeds.size(); ++i) {
    const int64_t seed = seeds[i];
    if (!in_range(seed, incoming.num_sources)) {
      throw std::invalid_argument(message(
          "A seed is node ", seed, ", but node ids must lie in [0, ", incoming.num_sources, ")."));
    }
    found = frontier = {seed};
    for (int64_t hop = 0; hop < depth && !frontier.empty(); ++hop) {
      positions.clear();
      for (const int64_t node : frontier) {
        const Range range = incoming.edges_into(node);
        // A node with no more edges than the fanout gives them all, with `replace` too.
        const bool takes_all = fanout.count < 0 || range.size() <= fanout.count;
        const int64_t count = takes_all ? range.size() : fanout.count, size = std::ssize(positions);
        if (count > max_size - size - std::ssize(found) - std::ssize(out.nodes)) {
          throw BatchTooLarge(max_size);
        }
        positions.resize(static_cast<size_t>(size + count));
        if (takes_all) {
          std::iota(positions.begin() + size, positions.end(), range.begin);
        } else {
          picker.pick(range, positions.data() + size);
        }
      }
      frontier.clear();
      for (const int64_t position : positions) frontier.push_back(incoming.source_at(position));
      if (fanout.count < 0) make_distinct(frontier);  // A second expansion would find nothing new.
      found.insert(found.end(), frontier.begin(), frontier.end());
    }
    make_distinct(found);
    out.roots.push_back(out.bounds.back() +
                        (std::ranges::lower_bound(found, seed) - found.begin()));
    out.nodes.insert(out.nodes.end(), found.begin(), found.end());
    out.bounds.push_back(std::ssize(out.nodes));
  }
  return out;
}

}  // namespace salient
