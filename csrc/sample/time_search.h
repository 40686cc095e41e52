#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "index/csc.h"

namespace salient {

// For each of `count` ranges, whose times ascend, finds the first position for which
// precedes(i, time) is false and passes it to found(i, position).
//
// One binary search is a chain of cache misses. Here a group of them advances in step, each
// prefetching its next probe, so that their misses overlap.
template <typename Precedes, typename Found>
void search_times(const int64_t* times, const Range* ranges, int64_t count,
                  const Precedes& precedes, const Found& found) {
  constexpr int64_t kGroup = 64;
  struct Search {
    int64_t range;
    int64_t first;
    int64_t size;
  };
  std::array<Search, kGroup> searches;
  Search* const open = searches.data();
  int64_t num_open = 0;
  for (int64_t next = 0; next < count || num_open > 0;) {
    for (; next < count && num_open < kGroup; ++next) {
      const Range range = ranges[next];
      if (range.size() == 0) continue;
      __builtin_prefetch(times + range.begin + range.size() / 2);
      open[num_open++] = {next, range.begin, range.size()};
    }
    int64_t still_open = 0;
    for (int64_t i = 0; i < num_open; ++i) {
      auto [range, first, size] = open[i];
      const int64_t half = size / 2;
      const int64_t is_later = precedes(range, times[first + half]);
      first += is_later * (half + 1);
      size = half + is_later * (size - 2 * half - 1);
      __builtin_prefetch(times + first + size / 2);
      found(range, first);  // Only the last call stands; a test here would be unpredictable.
      open[still_open] = {range, first, size};
      still_open += size > 0;
    }
    num_open = still_open;
  }
}

}  // namespace salient
