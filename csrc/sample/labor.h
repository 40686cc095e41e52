// This file has layer-neighbour sampling: LABOR-0 of Balin and Catalyurek, NeurIPS 2023.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

#include "buffer.h"
#include "column.h"
#include "index/csc.h"
#include "random.h"
#include "sample/lottery.h"
#include "sample/picking.h"

namespace salient {

// This picker gives every source one random number, and each node takes the edges with the
// smallest. A node's sample is as random as ever, but nodes with common neighbours agree on them.
class LaborPicker {
 public:
  // Pickers with one `key` give a source the same number. `weights` may be empty.
  LaborPicker(Fanout fanout, Random random, uint64_t key, Ids sources, Weights weights)
      : fanout_(fanout),
        random_(random),
        lottery_(key),
        sources_(sources),
        weights_(weights),
        // The shortlist is short enough to rank quickly, yet nearly always fills the fanout.
        wanted_(static_cast<double>(fanout.count) +
                2 * std::sqrt(std::abs(static_cast<double>(fanout.count))) + 1) {}

  void prefetch(Range range) const {
    constexpr int64_t kPerCacheLine = 16, kMostLines = 8;
    const int64_t end = std::min(range.end, range.begin + kPerCacheLine * kMostLines);
    for (int64_t i = range.begin; i < end; i += kPerCacheLine) sources_.prefetch(i);
  }

  template <typename Candidates>
  int64_t pick(const Candidates candidates, int64_t* out) {
    const int64_t size = candidates.size();
    if (weights_.empty() && fanout_.takes_all(size)) {
      for (int64_t i = 0; i < size; ++i) out[i] = candidates[i];
      return size;
    }
    numbers_.resize(size);
    positions_.resize(size);
    int64_t count = weights_.empty() ? enter_smallest(candidates) : 0;
    if (count < fanout_.count || !weights_.empty()) count = enter_all(candidates);
    return take_smallest(count, fanout_.quota(count), out);
  }

 private:
  static constexpr uint64_t kLargest = std::numeric_limits<uint64_t>::max();

  // Handles the usual case: enters only the numbers that stand a chance, or none if a source may
  // repeat.
  template <typename Candidates>
  int64_t enter_smallest(const Candidates candidates) {
    const double share = std::min(wanted_ / static_cast<double>(candidates.size()), 1.0);
    const auto limit = static_cast<uint32_t>(share * std::numeric_limits<uint32_t>::max());
    const int64_t count = lottery_.shortlist(sources_, candidates, limit, positions_.data());
    for (int64_t i = 0; i < count; ++i) numbers_[i] = lottery_.number(sources_[positions_[i]]);
    return count;
  }

  // Parallel edges would be taken or left together, so all but the first draw their own numbers.
  template <typename Candidates>
  int64_t enter_all(const Candidates candidates) {
    const uint64_t slots = std::bit_ceil(static_cast<uint64_t>(candidates.size()) * 4);
    seen_.resize(static_cast<int64_t>(slots));
    std::fill_n(seen_.data(), slots, -1);
    int64_t count = 0;
    for (int64_t i = 0; i < candidates.size(); ++i) {
      const int64_t position = candidates[i], source = sources_[position];
      if (!weights_.empty() && !(weights_[position] > 0)) continue;
      uint64_t number = lottery_.number(source), slot = number & (slots - 1);
      while (seen_.data()[slot] != -1 && seen_.data()[slot] != source)
        slot = (slot + 1) & (slots - 1);
      if (seen_.data()[slot] == source) number = random_.next();
      seen_.data()[slot] = source;
      numbers_[count] = weights_.empty() ? number : weighted(number, weights_[position]);
      positions_[count++] = position;
    }
    return count;
  }

  // Exponential variates over weights order the edges as successive draws do (Efraimidis and
  // Spirakis 2006). Logarithms keep extreme weights in range, and positive doubles order as bits.
  static uint64_t weighted(uint64_t number, double weight) {
    const double fraction = (static_cast<double>(number >> 12) + 0.5) * 0x1p-52;
    return std::bit_cast<uint64_t>(1024 + std::log(-std::log1p(-fraction)) - std::log(weight));
  }

  // Writes the positions of the `quota` smallest of the first `count` numbers, in their order.
  int64_t take_smallest(int64_t count, int64_t quota, int64_t* out) {
    if (quota == 0) return 0;
    const uint64_t limit = nth_smallest(count, quota - 1);
    int64_t taken = 0;
    for (int64_t i = 0; i < count && taken < quota; ++i) {
      out[taken] = positions_[i];
      taken += numbers_[i] <= limit;
    }
    return taken;
  }

  uint64_t nth_smallest(int64_t count, int64_t n) {
    constexpr int64_t kMostCounted = 24;  // Up to here, mispredictions cost more than comparisons.
    const uint64_t* const numbers = numbers_.data();
    if (count <= kMostCounted) {
      uint64_t found = 0;
      for (int64_t i = 0; i < count; ++i) {
        int64_t below = 0;
        for (int64_t j = 0; j < count; ++j) below += numbers[j] < numbers[i];
        found = std::max(found, numbers[i] & (below <= n ? kLargest : 0));
      }
      return found;
    }
    ranked_.resize(count);
    std::copy_n(numbers, count, ranked_.data());
    std::nth_element(ranked_.data(), ranked_.data() + n, ranked_.data() + count);
    return ranked_[n];
  }

  const Fanout fanout_;
  Random random_;
  const Lottery lottery_;
  const Ids sources_;
  const Weights weights_;
  const double wanted_;
  Buffer<uint64_t> numbers_;
  Buffer<int64_t> positions_;  // This has the edge's position for each number.
  Buffer<uint64_t> ranked_;
  Buffer<int64_t> seen_;  // An open-addressing set of one node's sources.
};

}  // namespace salient
