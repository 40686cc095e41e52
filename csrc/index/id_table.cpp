#include "index/id_table.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <functional>
#include <stdexcept>

#include "random.h"

namespace salient {
namespace {

// The cache misses of this many look-ups overlap.
constexpr size_t kGroup = 64;
constexpr uint64_t kTagMask = (uint64_t{1} << 24) - 1;
constexpr int64_t kVacant = (int64_t{1} << 40) - 1;

uint64_t hash_of(std::string_view id) { return split_mix(std::hash<std::string_view>{}(id)); }

std::string_view view(const uint8_t* bytes, int64_t begin, int64_t end) {
  return {reinterpret_cast<const char*>(bytes) + begin, static_cast<size_t>(end - begin)};
}

}  // namespace

std::string_view Strings::operator[](int64_t n) const {
  const int64_t begin = offsets[n], end = offsets[n + 1];
  if (begin < 0 || begin > end || end > std::ssize(bytes)) {
    throw std::invalid_argument("a string's offsets are out of range");
  }
  return view(bytes.data(), begin, end);
}

void IdTable::look_up(const Strings& ids, bool adds, std::span<int64_t> numbers) {
  std::array<std::string_view, kGroup> group;
  std::array<uint64_t, kGroup> hashes;
  std::array<int64_t, kGroup> candidates;
  for (size_t first = 0; first < numbers.size(); first += kGroup) {
    const size_t count = std::min(kGroup, numbers.size() - first);
    if (adds) reserve(size_ + static_cast<int64_t>(count));
    for (size_t i = 0; i < count; ++i) {
      group[i] = ids[static_cast<int64_t>(first + i)];
      hashes[i] = hash_of(group[i]);
      __builtin_prefetch(&slots_[home(hashes[i])]);
    }
    for (size_t i = 0; i < count; ++i) {
      candidates[i] = next_candidate(home(hashes[i]), hashes[i]);
      if (const int64_t entry = slots_[candidates[i]].entry; entry != kVacant) {
        __builtin_prefetch(&entries_[entry]);
        __builtin_prefetch(&entries_[std::min(entry + 24, entries_.size() - 1)]);
      }
    }
    for (size_t i = 0; i < count; ++i) {
      int64_t slot = candidates[i];
      while (slots_[slot].entry != kVacant && id_at(slots_[slot].entry) != group[i]) {
        slot = next_candidate(after(slot), hashes[i]);
      }
      if (slots_[slot].entry == kVacant && adds) fill(slot, hashes[i], append(group[i]));
      const int64_t entry = slots_[slot].entry;
      numbers[first + i] = entry == kVacant ? -1 : int64_t{header_at(entry).number};
    }
  }
}

std::pair<std::vector<uint8_t>, std::vector<int64_t>> IdTable::strings() const {
  std::vector<uint8_t> bytes;
  std::vector<int64_t> offsets{0};
  bytes.reserve(static_cast<size_t>(entries_.size() - size_ * int64_t{sizeof(Header)}));
  offsets.reserve(static_cast<size_t>(size_ + 1));
  for (int64_t entry = 0; entry < entries_.size(); entry = next_entry(entry)) {
    const std::string_view id = id_at(entry);
    bytes.insert(bytes.end(), id.begin(), id.end());
    offsets.push_back(std::ssize(bytes));
  }
  return {std::move(bytes), std::move(offsets)};
}

IdTable::Header IdTable::header_at(int64_t entry) const {
  Header header;
  std::memcpy(&header, &entries_[entry], sizeof header);
  return header;
}

std::string_view IdTable::id_at(int64_t entry) const {
  return view(entries_.data(), entry + int64_t{sizeof(Header)}, next_entry(entry));
}

int64_t IdTable::next_entry(int64_t entry) const {
  return entry + int64_t{sizeof(Header)} + header_at(entry).length;
}

int64_t IdTable::append(std::string_view id) {
  const int64_t entry = entries_.size();
  if (size_ == UINT32_MAX || id.size() > UINT32_MAX || entry >= kVacant) {
    throw std::invalid_argument("there are too many ids, or they are too long");
  }
  const Header header{static_cast<uint32_t>(size_), static_cast<uint32_t>(id.size())};
  uint8_t* bytes = entries_.extend(int64_t{sizeof header} + std::ssize(id));
  std::memcpy(bytes, &header, sizeof header);
  std::ranges::copy(id, bytes + sizeof header);
  ++size_;
  return entry;
}

int64_t IdTable::home(uint64_t hash) const {
  return static_cast<int64_t>(scale_to(hash, static_cast<uint64_t>(slots_.size())));
}

// Returns the first slot from `slot` on that is vacant or has the hash's tag.
int64_t IdTable::next_candidate(int64_t slot, uint64_t hash) const {
  while (slots_[slot].entry != kVacant && slots_[slot].tag != (hash & kTagMask)) slot = after(slot);
  return slot;
}

void IdTable::fill(int64_t slot, uint64_t hash, int64_t entry) {
  slots_[slot] = {hash & kTagMask, static_cast<uint64_t>(entry) & uint64_t{kVacant}};
}

void IdTable::reserve(int64_t count) {
  if (5 * count <= 3 * slots_.size()) return;
  // The old slots are freed before the new ones are touched, since the entries suffice to refill.
  slots_ = Buffer<Slot>(3 * count);
  std::fill_n(slots_.data(), slots_.size(), Slot{0, kVacant});
  std::array<std::pair<uint64_t, int64_t>, kGroup> group;
  for (int64_t entry = 0; entry < entries_.size();) {
    size_t taken = 0;
    for (; taken < kGroup && entry < entries_.size(); ++taken, entry = next_entry(entry)) {
      group[taken] = {hash_of(id_at(entry)), entry};
      __builtin_prefetch(&slots_[home(group[taken].first)], 1);
    }
    for (const auto& [hash, each] : std::span(group).first(taken)) {
      int64_t slot = home(hash);
      while (slots_[slot].entry != kVacant) slot = after(slot);
      fill(slot, hash, each);
    }
  }
}

}  // namespace salient
