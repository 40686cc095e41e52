#include "sample/node_set.h"

#include <algorithm>
#include <limits>
#include <stdexcept>

#include "message.h"

namespace salient {
namespace {

constexpr int64_t kLookahead = 64;

// Up to so many possible keys for each one in use, a slot for all of them is the quicker table,
// and at most twice the size.
constexpr int64_t kMostDirectKeys = 8;

template <typename Table>
auto key_for(const Table&, int64_t key) {
  return static_cast<typename Table::Key>(key);
}

// Keeps the memory of a table of the same kind.
template <typename Table>
void clear_as(auto& tables, int64_t size) {
  if (!std::holds_alternative<Table>(tables)) tables.template emplace<Table>();
  std::get<Table>(tables).clear(size);
}

}  // namespace

void NodeSet::reset(int64_t num_trees) {
  num_trees_ = std::max<int64_t>(num_trees, 1);
  if (num_nodes_ > std::numeric_limits<int64_t>::max() / num_trees_) {
    throw std::invalid_argument(message("A disjoint batch of ", num_trees, " seeds over ",
                                        num_nodes_, " nodes is too large: lower batch_size."));
  }
  // The table is sized for the last batch, so that similar batches never rehash, and one large
  // batch does not slow all that follow.
  clear_table();
  reserved_ = 0;
  ids_.clear();
  trees_.clear();
  frontier_ = {0, 0};
  hop_sizes_.clear();
}

void NodeSet::clear_table() {
  const int64_t num_keys = num_trees_ * num_nodes_;
  if (num_keys <= kMostDirectKeys * reserved_) {
    clear_as<DirectTable>(table_, num_keys);
  } else if (num_keys <= HashTable<uint32_t>::kNoKey) {
    clear_as<HashTable<uint32_t>>(table_, reserved_);
  } else {
    clear_as<HashTable<uint64_t>>(table_, reserved_);
  }
}

void NodeSet::reserve(int64_t more) {
  reserved_ = std::max(reserved_, std::min(size() + more, num_trees_ * num_nodes_));
  if (std::visit([&](auto& table) { return table.has_room(reserved_); }, table_)) return;
  clear_table();
  for (int64_t row = 0; row < size(); ++row) enter(row);
}

void NodeSet::enter(int64_t row) {
  const int64_t key = tree(row) * num_nodes_ + id(row);
  std::visit([&](auto& table) { table.insert(key_for(table, key), static_cast<Row>(row)); },
             table_);
}

void NodeSet::add_seeds(Ids seeds, int64_t first_tree) {
  reserve(seeds.size());
  for (int64_t i = 0; i < seeds.size(); ++i) {
    const int64_t id = seeds[i];
    if (!in_range(id, num_nodes_)) {
      throw std::invalid_argument(
          message("A seed is node ", id, ", but node ids must lie in [0, ", num_nodes_, ")."));
    }
    *ids_.extend(1) = id;
    if (num_trees_ > 1) *trees_.extend(1) = static_cast<int32_t>(first_tree + i);
    enter(size() - 1);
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

template <bool kDisjoint, typename Table>
void NodeSet::insert(Table& table, const int64_t* ids, const NodeSet& targets,
                     const Row* target_rows, int64_t count, Row* rows) {
  auto next_row = static_cast<Row>(size());
  // Every node is written to the next free row, which only a new one then keeps.
  const int64_t most = size() + std::min(count, num_trees_ * num_nodes_ + 1);
  ids_.resize(most);
  if (kDisjoint) trees_.resize(most);
  const auto tree_of = [&](int64_t i) { return kDisjoint ? targets.trees_[target_rows[i]] : 0; };
  const auto key_of = [&](int64_t i) { return key_for(table, tree_of(i) * num_nodes_ + ids[i]); };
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
