#include "sample/node_set.h"

#include <algorithm>
#include <limits>
#include <stdexcept>

#include "message.h"

namespace salient {
namespace {

constexpr int64_t kLookahead = 64;

template <typename Key>
Key key_for(const NodeTable<Key>&, int64_t key) {
  return static_cast<Key>(key);
}

}  // namespace

void NodeSet::reset(int64_t num_trees) {
  num_trees_ = std::max<int64_t>(num_trees, 1);
  if (num_nodes_ > std::numeric_limits<int64_t>::max() / num_trees_) {
    throw std::invalid_argument(message("A disjoint batch of ", num_trees, " seeds over ",
                                        num_nodes_, " nodes is too large: lower batch_size."));
  }
  const bool narrow = num_trees_ * num_nodes_ <= NodeTable<uint32_t>::kNoKey;
  if (narrow && table_.index() != 0) table_.emplace<0>();
  if (!narrow && table_.index() != 1) table_.emplace<1>();
  std::visit([](auto& table) { table.reset(); }, table_);
  ids_.clear();
  trees_.clear();
  frontier_ = {0, 0};
  hop_sizes_.clear();
}

void NodeSet::reserve(int64_t more) {
  const int64_t keys = std::min(size() + more, num_trees_ * num_nodes_);
  std::visit([&](auto& table) { table.reserve(keys); }, table_);
}

void NodeSet::add_seeds(Ids seeds, int64_t first_tree) {
  reserve(seeds.size());
  for (int64_t i = 0; i < seeds.size(); ++i) {
    const int64_t id = seeds[i];
    if (!in_range(id, num_nodes_)) {
      throw std::invalid_argument(
          message("A seed is node ", id, ", but node ids must lie in [0, ", num_nodes_, ")."));
    }
    const int64_t tree = num_trees_ > 1 ? first_tree + i : 0;
    const auto row = static_cast<Row>(size());
    std::visit([&](auto& table) { table.insert(key_for(table, tree * num_nodes_ + id), row); },
               table_);
    *ids_.extend(1) = id;
    if (num_trees_ > 1) *trees_.extend(1) = static_cast<int32_t>(tree);
  }
}

void NodeSet::add_sources(const int64_t* ids, const NodeSet& targets, const Row* target_rows,
                          int64_t count, Row* rows) {
  reserve(count);
  std::visit(
      [&](auto& table) {
        num_trees_ > 1 ? insert<true>(table, ids, targets, target_rows, count, rows)
                       : insert<false>(table, ids, targets, target_rows, count, rows);
      },
      table_);
}

template <bool kDisjoint, typename Key>
void NodeSet::insert(NodeTable<Key>& table, const int64_t* ids, const NodeSet& targets,
                     const Row* target_rows, int64_t count, Row* rows) {
  auto next_row = static_cast<Row>(size());
  // Every node is written to the next free row, which only a new one then keeps.
  const int64_t most = size() + std::min(count, num_trees_ * num_nodes_ + 1);
  ids_.resize(most);
  if (kDisjoint) trees_.resize(most);
  const auto tree_of = [&](int64_t i) { return kDisjoint ? targets.trees_[target_rows[i]] : 0; };
  const auto key_of = [&](int64_t i) { return static_cast<Key>(tree_of(i) * num_nodes_ + ids[i]); };
  for (int64_t i = 0; i < count; ++i) {
    if (i + kLookahead < count) table.prefetch(key_of(i + kLookahead));
    const Row row = table.insert(key_of(i), next_row);
    ids_[next_row] = ids[i];
    if (kDisjoint) trees_[next_row] = tree_of(i);
    rows[i] = row;
    next_row += row == next_row;
  }
  ids_.resize(next_row);
  if (kDisjoint) trees_.resize(next_row);
}

Row NodeSet::find(int64_t id) const {
  return std::visit([&](const auto& table) { return table.find(key_for(table, id)); }, table_);
}

void NodeSet::end_hop() {
  frontier_ = {frontier_.end, size()};
  hop_sizes_.push_back(frontier_.size());
}

}  // namespace salient
