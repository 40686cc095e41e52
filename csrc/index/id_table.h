#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "buffer.h"
#include "column.h"

namespace salient {

// Strings as Arrow lays them out: the nth runs from offsets[n] to offsets[n + 1].
struct Strings {
  std::span<const uint8_t> bytes;
  Ids offsets;

  // Throws std::invalid_argument if the offsets are out of range.
  std::string_view operator[](int64_t n) const;
};

// Numbers distinct strings in the order of their arrival. It serves one thread at a time.
class IdTable {
 public:
  static constexpr int64_t kMostIds = UINT32_MAX;

  IdTable();

  // Writes each id's number. One that is new gets the next number if `adds`, and otherwise -1.
  void look_up(const Strings& ids, bool adds, std::span<int64_t> numbers);

  int64_t size() const { return offsets_.size() - 1; }
  int64_t memory() const { return bytes_.size() + 8 * offsets_.size() + 8 * slots_.size(); }
  const Buffer<uint8_t>& bytes() const { return bytes_; }
  const Buffer<int64_t>& offsets() const { return offsets_; }

 private:
  struct Slot {
    uint32_t tag;  // Part of the hash, which spares reading most ids that do not match.
    uint32_t number;
  };
  static constexpr uint32_t kVacant = UINT32_MAX;

  std::string_view id_of(uint32_t number) const;
  int64_t home(uint64_t hash) const;
  int64_t after(int64_t slot) const { return slot + 1 < slots_.size() ? slot + 1 : 0; }
  int64_t next_candidate(int64_t slot, uint64_t hash) const;
  void reserve(int64_t count);

  Buffer<Slot> slots_;
  Buffer<uint8_t> bytes_;
  Buffer<int64_t> offsets_;
};

}  // namespace salient
