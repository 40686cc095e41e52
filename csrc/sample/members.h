#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <vector>

#include "buffer.h"
#include "column.h"
#include "index/csc.h"
#include "sample/node_table.h"

namespace salient {

// This tells which nodes of the graph belong to a subgraph, and in which rows.
//
// Each node of the graph has a bit, and those mostly stay in the processor's cache. Each member
// also has a slot, which holds its row. The slots of one word's members are consecutive, so
// counting the bits below a member's finds its slot.
class Members {
 public:
  explicit Members(int64_t num_nodes)
      : words_(static_cast<size_t>(num_nodes / 64 + 1)), first_slots_(words_.size()) {}

  // Makes `nodes[row]` a member for each of `rows`. A repeated node keeps its first row.
  void assign(Ids nodes, Range rows) {
    for (const int64_t word : used_words_) words_.data()[word] = 0;
    used_words_.clear();
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const int64_t word = nodes[row] >> 6;
      if (words_.data()[word] == 0) used_words_.push_back(word);
      words_.data()[word] |= bit_of(nodes[row]);
    }
    Row slots = 0;
    for (const int64_t word : used_words_) {
      first_slots_.data()[word] = slots;
      slots += std::popcount(words_.data()[word]);
    }
    rows_.resize(slots);
    for (int64_t row = rows.end - 1; row >= rows.begin; --row) {
      rows_[slot_of(nodes[row])] = static_cast<Row>(row);
    }
  }

  bool contains(int64_t node) const { return (words_.data()[node >> 6] >> (node & 63)) & 1; }

  // Returns a member's slot. Any other node gets some member's, so that an index which is written
  // to meanwhile cannot cause a read out of bounds.
  Row slot_of(int64_t node) const {
    const uint64_t below = words_.data()[node >> 6] & (bit_of(node) - 1);
    const Row slot = first_slots_.data()[node >> 6] + std::popcount(below);
    return std::min(slot, static_cast<Row>(rows_.size() - 1));
  }

  Row row_in(Row slot) const { return rows_[slot]; }

 private:
  static uint64_t bit_of(int64_t node) { return uint64_t{1} << (node & 63); }

  std::vector<uint64_t> words_;
  std::vector<Row> first_slots_;
  std::vector<int64_t> used_words_;
  Buffer<Row> rows_;
};

}  // namespace salient
