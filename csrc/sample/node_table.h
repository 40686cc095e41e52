#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <utility>

#include "buffer.h"
#include "random.h"

namespace salient {

// A node's row within a batch.
using Row = int32_t;

// Maps the keys of a batch's nodes to their rows, by open addressing. Its size follows the batch,
// never the graph. Keys must be below kNoKey.
template <typename Key>
class NodeTable {
 public:
  static constexpr Key kNoKey = std::numeric_limits<Key>::max();
  static constexpr Row kAbsent = -1;

  // Empties the table. It is sized for what the last batch asked for, so that similar batches
  // never rehash and one large batch does not slow all that follow.
  void reset() { clear(std::exchange(reserved_, 0)); }

  // Makes room for `count` keys in all.
  void reserve(int64_t count) {
    reserved_ = std::max(reserved_, count);
    if (count + count / 4 < slots_.size()) return;
    const Buffer<Slot> old = std::exchange(slots_, {});
    clear(count);
    for (int64_t i = 0; i < old.size(); ++i) {
      if (old[i].key != kNoKey) slots_[probe(old[i].key)] = old[i];
    }
  }

  void prefetch(Key key) const { __builtin_prefetch(&slots_[home(key)]); }

  // The key's row, which is `next_row` if the key is new. Whether it is new is a coin toss to the
  // processor, so nothing branches on it.
  Row insert(Key key, Row next_row) {
    Slot& slot = slots_[probe(key)];
    // An empty slot holds kAbsent, the largest row when read as unsigned.
    const auto row = std::min(static_cast<uint32_t>(slot.row), static_cast<uint32_t>(next_row));
    slot = {key, static_cast<Row>(row)};
    return slot.row;
  }

  Row find(Key key) const { return slots_[probe(key)].row; }

 private:
  struct Slot {
    Key key;
    Row row;
  };

  void clear(int64_t count) {
    slots_.clear();
    slots_.resize(2 * count + 16);
    std::fill_n(slots_.data(), slots_.size(), Slot{kNoKey, kAbsent});
  }

  int64_t home(Key key) const {
    const uint64_t hash = key * kGoldenGamma;
    return static_cast<int64_t>(scale_to(hash, static_cast<uint64_t>(slots_.size())));
  }

  // The slot that holds `key`, or else the empty one where it belongs.
  int64_t probe(Key key) const {
    int64_t i = home(key);
    // Zero if the slot is empty or holds the key: one test, where two would be unpredictable.
    while (std::min<Key>(slots_[i].key ^ key, slots_[i].key ^ kNoKey) != 0) {
      if (++i == slots_.size()) i = 0;
    }
    return i;
  }

  Buffer<Slot> slots_;
  int64_t reserved_ = 0;
};

}  // namespace salient
