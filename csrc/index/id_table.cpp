#include "index/id_table.h"

#include <algorithm>
#include <array>
#include <functional>
#include <stdexcept>

#include "message.h"
#include "random.h"

namespace salient {
namespace {

// Each look-up misses the cache three times. A group's misses overlap.
constexpr size_t kGroup = 64;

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

IdTable::IdTable() {
  *offsets_.extend(1) = 0;
  reserve(kGroup);
}

void IdTable::look_up(const Strings& ids, bool adds, std::span<int64_t> numbers) {
  std::array<std::string_view, kGroup> group;
  std::array<uint64_t, kGroup> hashes;
  std::array<uint32_t, kGroup> candidates;
  for (size_t first = 0; first < numbers.size(); first += kGroup) {
    const size_t count = std::min(kGroup, numbers.size() - first);
    if (adds) reserve(size() + static_cast<int64_t>(count));
    for (size_t i = 0; i < count; ++i) {
      group[i] = ids[static_cast<int64_t>(first + i)];
      hashes[i] = hash_of(group[i]);
      __builtin_prefetch(&slots_[home(hashes[i])]);
    }
    for (size_t i = 0; i < count; ++i) {
      candidates[i] = slots_[next_candidate(home(hashes[i]), hashes[i])].number;
      if (candidates[i] != kVacant) __builtin_prefetch(&offsets_[candidates[i]]);
    }
    for (size_t i = 0; i < count; ++i) {
      if (candidates[i] != kVacant) __builtin_prefetch(id_of(candidates[i]).data());
    }
    for (size_t i = 0; i < count; ++i) {
      int64_t at = next_candidate(home(hashes[i]), hashes[i]);
      while (slots_[at].number != kVacant && id_of(slots_[at].number) != group[i]) {
        at = next_candidate(after(at), hashes[i]);
      }
      Slot& slot = slots_[at];
      if (slot.number == kVacant && adds) {
        if (size() == kMostIds) throw std::invalid_argument(message("over ", kMostIds, " ids"));
        std::ranges::copy(group[i], bytes_.extend(std::ssize(group[i])));
        *offsets_.extend(1) = bytes_.size();
        slot = {static_cast<uint32_t>(hashes[i]), static_cast<uint32_t>(size() - 1)};
      }
      numbers[first + i] = slot.number == kVacant ? -1 : int64_t{slot.number};
    }
  }
}

std::string_view IdTable::id_of(uint32_t number) const {
  return view(bytes_.data(), offsets_[number], offsets_[int64_t{number} + 1]);
}

int64_t IdTable::home(uint64_t hash) const {
  return static_cast<int64_t>(scale_to(hash, static_cast<uint64_t>(slots_.size())));
}

// The first slot from `slot` on that is vacant or has the hash's tag.
int64_t IdTable::next_candidate(int64_t slot, uint64_t hash) const {
  while (slots_[slot].number != kVacant && slots_[slot].tag != static_cast<uint32_t>(hash)) {
    slot = after(slot);
  }
  return slot;
}

void IdTable::reserve(int64_t count) {
  if (3 * count <= 2 * slots_.size()) return;
  // The old slots are freed before the new ones are touched, since the ids can fill those.
  slots_ = Buffer<Slot>(5 * count / 2);
  std::fill_n(slots_.data(), slots_.size(), Slot{0, kVacant});
  std::array<uint64_t, kGroup> hashes;
  for (size_t first = 0, total = static_cast<size_t>(size()); first < total; first += kGroup) {
    const size_t taken = std::min(kGroup, total - first);
    for (size_t i = 0; i < taken; ++i) {
      hashes[i] = hash_of(id_of(static_cast<uint32_t>(first + i)));
      __builtin_prefetch(&slots_[home(hashes[i])], 1);
    }
    for (size_t i = 0; i < taken; ++i) {
      int64_t at = home(hashes[i]);
      while (slots_[at].number != kVacant) at = after(at);
      slots_[at] = {static_cast<uint32_t>(hashes[i]), static_cast<uint32_t>(first + i)};
    }
  }
}

}  // namespace salient
