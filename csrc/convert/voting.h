// This file partitions a graph by label propagation. Each node follows some of its neighbours, its
// voters, first into clusters and then into parts. All node types have one numbering.
#pragma once

#include <cstdint>
#include <span>

#include "column.h"
#include "index/csc.h"

namespace salient {

inline constexpr int64_t kNobody = -1;

// This holds a row of voters for each of some consecutive nodes. An entry may be kNobody.
struct Voters {
  std::span<const int64_t> all;
  int64_t rows;
  int64_t first_node;

  int64_t width() const { return rows == 0 ? 0 : std::ssize(all) / rows; }
  std::span<const int64_t> operator[](int64_t row) const {
    return {all.data() + row * width(), static_cast<size_t>(width())};
  }
};

// Writes `each` evenly spaced sources, plus `shift`, for every target from `first_target` on.
// `phase`, in [0, 1), says where they start.
void choose_voters(const Csc& csc, int64_t first_target, int64_t each, int64_t shift, double phase,
                   std::span<int64_t> out);

struct Clusters {
  MutableIds labels;
  std::span<int32_t> sizes;  // This is indexed by label.
  std::span<bool> has_voters;
};

// Moves each node to the cluster below `cap` that most of its voters are in.
void vote_on_clusters(Voters voters, int64_t sweep, int64_t cap, bool is_last, Clusters clusters);

// Each node is of a kind, and each kind is balanced by itself.
struct Parts {
  std::span<const int16_t> kinds;
  std::span<int16_t> owners;  // An owner of `count` means that the node has no part yet.
  int64_t count;
};

// Fills the parts anew, using up `room`, which is [kinds, parts]. `bounds` cut `members` into
// clusters, and `voters` has the same number for every node.
void deal_clusters(Ids members, Ids bounds, Ids voters, Ids labels, Parts parts,
                   std::span<int64_t> room);

// Moves each node to the part that most of its voters are in, as far as `loads`, which is
// [kinds, parts], stays between each kind's `least` and `most`.
void vote_on_parts(Voters voters, Parts parts, std::span<int64_t> loads, Ids least, Ids most);

}  // namespace salient
