#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "buffer.h"
#include "column.h"

namespace salient {

// These strings are stored as in Arrow: the nth runs from offsets[n] to offsets[n + 1].
struct Strings {
  std::span<const uint8_t> bytes;
  Ids offsets;

  // Throws std::invalid_argument if the offsets are out of range.
  std::string_view operator[](int64_t n) const;
};

// Numbers distinct strings in the order of their arrival. It serves one thread at a time.
class IdTable {
 public:
  IdTable() { reserve(1); }

  // Writes each id's number. One that is new gets the next number if `adds`, and otherwise -1.
  void look_up(const Strings& ids, bool adds, std::span<int64_t> numbers);

  int64_t size() const { return size_; }
  int64_t memory() const { return entries_.size() + 8 * slots_.size(); }

  // Returns all the ids in the order of their numbers, as the bytes and the offsets of `Strings`.
  std::pair<std::vector<uint8_t>, std::vector<int64_t>> strings() const;

 private:
  // An id's bytes follow its header, so that a look-up misses the cache only twice.
  struct Header {
    uint32_t number;
    uint32_t length;
  };
  struct Slot {
    uint64_t tag : 24;  // These bits of the hash spare reading most ids that do not match.
    uint64_t entry : 40;
  };

  Header header_at(int64_t entry) const;
  std::string_view id_at(int64_t entry) const;
  int64_t next_entry(int64_t entry) const;
  int64_t append(std::string_view id);
  int64_t home(uint64_t hash) const;
  int64_t after(int64_t slot) const { return slot + 1 < slots_.size() ? slot + 1 : 0; }
  int64_t next_candidate(int64_t slot, uint64_t hash) const;
  void fill(int64_t slot, uint64_t hash, int64_t entry);
  void reserve(int64_t count);

  Buffer<Slot> slots_;
  Buffer<uint8_t> entries_;
  int64_t size_ = 0;
};

}  // namespace salient
