#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>

#include "buffer.h"
#include "random.h"

namespace salient {

// This is a node's row within a batch.
using Row = int32_t;

inline constexpr Row kAbsent = -1;

// Returns a slot's row, or `next_row` if it is kAbsent, which is the largest when read as unsigned.
// Whether a node is new is a coin toss to the processor, so nothing branches on it.
inline Row row_or(Row held, Row next_row) {
  return static_cast<Row>(std::min(static_cast<uint32_t>(held), static_cast<uint32_t>(next_row)));
}

// Each table maps the keys of a batch's nodes to their rows. `insert` gives a new key `next_row`.

// This table has a slot for every possible key.
class DirectTable {
 public:
  using Key = int64_t;

  void clear(int64_t num_keys) {
    rows_.clear();
    std::fill_n(rows_.extend(num_keys), num_keys, kAbsent);
  }
  bool has_room(int64_t) const { return true; }
  void prefetch(Key key) const { __builtin_prefetch(&rows_[key]); }
  Row insert(Key key, Row next_row) { return rows_[key] = row_or(rows_[key], next_row); }
  Row find(Key key) const { return rows_[key]; }

 private:
  Buffer<Row> rows_;
};

// This table uses open addressing, so its size follows the batch. Keys must be below kNoKey.
template <typename Unsigned>
class HashTable {
 public:
  using Key = Unsigned;
  static constexpr Key kNoKey = std::numeric_limits<Key>::max();

  void clear(int64_t count) {
    slots_.clear();
    slots_.resize(2 * count + 16);
    std::fill_n(slots_.data(), slots_.size(), Slot{kNoKey, kAbsent});
  }

  bool has_room(int64_t count) const { return count + count / 4 < slots_.size(); }

  void prefetch(Key key) const { __builtin_prefetch(&slots_[home(key)]); }

  Row insert(Key key, Row next_row) {
    Slot& slot = slots_[probe(key)];
    slot = {key, row_or(slot.row, next_row)};
    return slot.row;
  }

  Row find(Key key) const { return slots_[probe(key)].row; }

 private:
  struct Slot {
    Key key;
    Row row;
  };

  int64_t home(Key key) const {
    const uint64_t hash = key * kGoldenGamma;
    return static_cast<int64_t>(scale_to(hash, static_cast<uint64_t>(slots_.size())));
  }

  // Returns the slot that holds `key`, or else the empty one where it belongs.
  int64_t probe(Key key) const {
    int64_t i = home(key);
    // The minimum is zero if the slot is empty or holds the key. Two tests would be unpredictable.
    while (std::min<Key>(slots_[i].key ^ key, slots_[i].key ^ kNoKey) != 0) {
      if (++i == slots_.size()) i = 0;
    }
    return i;
  }

  Buffer<Slot> slots_;
};

}  // namespace salient
