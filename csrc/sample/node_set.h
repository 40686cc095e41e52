#pragma once

#include <cstdint>
#include <variant>
#include <vector>

#include "buffer.h"
#include "column.h"
#include "index/csc.h"
#include "sample/node_table.h"

namespace salient {

// This holds the nodes of one type in a batch, in order of discovery.
//
// A node belongs to a tree. In a disjoint batch each seed has a tree of its own and a node may have
// a row in each; otherwise there is a single tree, number 0.
class NodeSet {
 public:
  explicit NodeSet(int64_t num_nodes) : num_nodes_(num_nodes) {}

  void reset(int64_t num_trees);

  // Gives every seed a row, a repeated one too; edges lead from its first row. With more than one
  // tree, the seeds take consecutive trees from `first_tree`.
  void add_seeds(Ids seeds, int64_t first_tree);

  // Looks up `count` sources of edges, adding those that are new. Each source joins the tree of its
  // edge's target, which is a row of `targets`.
  void add_sources(const int64_t* ids, const NodeSet& targets, const Row* target_rows,
                   int64_t count, Row* rows);

  // Returns the first row of `id` in tree 0, or a negative number.
  Row find(int64_t id) const;

  // Makes the rows added since the last call the frontier.
  void end_hop();

  Range frontier() const { return frontier_; }
  int64_t size() const { return ids_.size(); }
  int64_t id(int64_t row) const { return ids_[row]; }
  int64_t tree(int64_t row) const { return num_trees_ > 1 ? trees_[row] : 0; }
  const std::vector<int64_t>& hop_sizes() const { return hop_sizes_; }

 private:
  void reserve(int64_t more);
  void clear_table();
  void enter(int64_t row);

  template <bool kDisjoint, typename Table>
  void insert(Table& table, const int64_t* ids, const NodeSet& targets, const Row* target_rows,
              int64_t count, Row* rows);

  int64_t num_nodes_;
  int64_t num_trees_ = 1;
  Buffer<int64_t> ids_;
  Buffer<int32_t> trees_;
  // A node's key is tree * num_nodes_ + id.
  std::variant<DirectTable, HashTable<uint32_t>, HashTable<uint64_t>> table_;
  int64_t reserved_ = 0;  // The most keys that this batch has asked room for.
  Range frontier_{0, 0};
  std::vector<int64_t> hop_sizes_;
};

}  // namespace salient
