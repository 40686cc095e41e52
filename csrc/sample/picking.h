// This file chooses a node's edges. A picker takes the candidates, a Range or a RangeWithHoles,
// writes the chosen positions to `out`, and returns how many there are: never more than its quota.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include "buffer.h"
#include "column.h"
#include "index/csc.h"
#include "random.h"

namespace salient {

// These are the candidates of a range that has holes, where edges are excluded.
struct RangeWithHoles {
  int64_t begin;
  std::span<const int64_t> holes;  // Ascending positions within the range.
  int64_t skipped;                 // So many of the first candidates are left out too.
  int64_t count;

  int64_t size() const { return count; }
  int64_t operator[](int64_t i) const {
    const int64_t position = begin + skipped + i;
    const auto is_passed = [&](const int64_t& hole) {
      return hole - (&hole - holes.data()) <= position;
    };
    return position + (std::ranges::partition_point(holes, is_passed) - holes.begin());
  }
  RangeWithHoles last(int64_t most) const {
    return count > most ? RangeWithHoles{begin, holes, skipped + count - most, most} : *this;
  }
};

struct Fanout {
  int64_t count;  // A negative count takes every edge once.
  bool replace;

  bool takes_all(int64_t candidates) const {
    return count < 0 || candidates == 0 || (!replace && candidates <= count);
  }
  int64_t quota(int64_t candidates) const {
    if (count < 0) return candidates;
    return replace ? count * (candidates > 0) : std::min(candidates, count);
  }
};

// Remembers which of one node's candidates are taken. Every flag is clear between nodes.
class TakenFlags {
 public:
  void cover(int64_t candidates) {
    const auto words = static_cast<size_t>(candidates / 64 + 1);
    if (words > words_.size()) words_.resize(words);
  }
  bool test(int64_t i) const { return (words_.data()[i >> 6] >> (i & 63)) & 1; }
  void set(int64_t i) { words_.data()[i >> 6] |= uint64_t{1} << (i & 63); }

  // Takes `first`, or else `second`, which must be free. Tells whether it was the second.
  bool take_either(int64_t first, int64_t second) {
    const bool was_taken = test(first);
    set(was_taken ? second : first);
    return was_taken;
  }

  // Turns the taken candidates' numbers into their positions, and clears their flags.
  template <typename Candidates>
  void resolve(const Candidates& candidates, int64_t* taken, int64_t count) {
    for (int64_t i = 0; i < count; ++i) {
      words_.data()[taken[i] >> 6] = 0;
      taken[i] = candidates[taken[i]];
    }
  }

 private:
  std::vector<uint64_t> words_;
};

// This replaces TakenFlags for few candidates. With a byte each, no draw waits for the one before.
class TakenBytes {
 public:
  static constexpr int64_t kMost = 8192;

  bool take_either(int64_t first, int64_t second) {
    const bool was_taken = flags_[first];
    flags_[second] = was_taken;
    flags_[first] = true;
    return was_taken;
  }

  template <typename Candidates>
  void resolve(const Candidates& candidates, int64_t* taken, int64_t count) {
    for (int64_t i = 0; i < count; ++i) {
      flags_[taken[i]] = false;
      taken[i] = candidates[taken[i]];
    }
  }

 private:
  bool flags_[kMost] = {};
};

class UniformPicker {
 public:
  UniformPicker(Fanout fanout, Random random) : fanout_(fanout), random_(random) {}

  void prefetch(Range) const {}

  template <typename Candidates>
  int64_t pick(const Candidates candidates, int64_t* out) {
    const int64_t size = candidates.size();
    const int64_t count = fanout_.quota(size);
    if (fanout_.takes_all(size)) {
      for (int64_t i = 0; i < count; ++i) out[i] = candidates[i];
    } else if (fanout_.replace) {
      for (int64_t i = 0; i < count; ++i) out[i] = candidates[random_.below(size)];
    } else if (size <= TakenBytes::kMost) {
      draw(few_taken_, candidates, out);
    } else {
      taken_.cover(size);
      draw(taken_, candidates, out);
    }
    return count;
  }

 private:
  // This is Floyd's algorithm: every subset is equally likely, at one draw per edge.
  template <typename Flags, typename Candidates>
  void draw(Flags& taken, const Candidates candidates, int64_t* out) {
    Random random = random_;  // The writes below cannot alias a copy.
    const int64_t count = fanout_.count;
    for (int64_t i = 0, top = candidates.size() - count; i < count; ++i, ++top) {
      const int64_t drawn = random.below(top + 1);
      out[i] = drawn + taken.take_either(drawn, top) * (top - drawn);
    }
    random_ = random;
    taken.resolve(candidates, out, count);
  }

  const Fanout fanout_;
  Random random_;
  TakenFlags taken_;
  TakenBytes few_taken_;
};

// This picker makes successive draws in proportion to weight. Each is a search in running totals,
// and a repeat is drawn again. When repeats pile up, the totals are rebuilt without the taken
// edges, which leaves the distribution exact and bounds the work however skewed the weights are.
class WeightedPicker {
 public:
  WeightedPicker(Fanout fanout, Random random, Weights weights, std::span<const double> totals)
      : fanout_(fanout), random_(random), weights_(weights), totals_(totals.data()) {}

  void prefetch(Range range) const {
    constexpr int64_t kPerCacheLine = 8, kMostLines = 32;
    if (range.size() == 0) return;
    weights_.prefetch(range.begin);
    const int64_t step = std::max(kPerCacheLine, range.size() / kMostLines);
    for (int64_t i = range.begin; i < range.end; i += step) __builtin_prefetch(totals_ + i);
    __builtin_prefetch(totals_ + range.end - 1);
  }

  template <typename Candidates>
  int64_t pick(const Candidates candidates, int64_t* out) {
    const int64_t size = candidates.size();
    int64_t count = 0;
    if (fanout_.takes_all(size)) {
      for (int64_t i = 0; i < size; ++i) {
        if (weights_[candidates[i]] > 0) out[count++] = candidates[i];
      }
      return count;
    }
    taken_.cover(size);
    if constexpr (std::is_same_v<Candidates, Range>) {
      const double* totals = totals_ + candidates.begin;
      const double base = totals[0] - weights_[candidates.begin];
      if (is_precise(base, totals[size - 1])) count = draw(totals, size, base, out, count);
    } else if (size >= kLeastHub && keep_totals(candidates)) {
      count = draw(kept_.data(), size, 0, out, count);
    }
    while (count < fanout_.count && rebuild_totals(candidates)) {
      count = draw(rebuilt_.data(), size, 0, out, count);
    }
    taken_.resolve(candidates, out, count);
    return count;
  }

 private:
  static constexpr int64_t kLeastHub = 1024;

  // A hub with holes may be in every tree of a batch, so the latest one's totals are kept.
  bool keep_totals(const RangeWithHoles& candidates) {
    const Range span{candidates[0], candidates[candidates.size() - 1]};
    if (span.begin != kept_span_.begin || span.end != kept_span_.end) {
      if (!rebuild_totals(candidates)) return false;
      std::swap(kept_, rebuilt_);
      kept_span_ = span;
    }
    return true;
  }

  // Stored totals also count older edges outside a time window, which may drown the ones inside.
  static bool is_precise(double base, double top) {
    return std::isnormal(top - base) && top - base > top * 0x1p-20;
  }

  // Draws until the fanout is met or repeats pile up. Returns the new count.
  int64_t draw(const double* totals, int64_t size, double base, int64_t* out, int64_t count) {
    const double mass = totals[size - 1] - base;
    for (int64_t spare = fanout_.count + 4; count < fanout_.count && spare > 0;) {
      const int64_t drawn = first_above(totals, size, base + random_.fraction() * mass);
      if (drawn == size || taken_.test(drawn)) {
        --spare;
        continue;
      }
      if (!fanout_.replace) taken_.set(drawn);
      out[count++] = drawn;
    }
    return count;
  }

  // An edge of weight zero repeats the total before it, so it is never the first above anything.
  static int64_t first_above(const double* totals, int64_t size, double point) {
    int64_t first = 0;
    for (; size > 1; size -= size / 2)
      first += totals[first + size / 2 - 1] <= point ? size / 2 : 0;
    return first + (totals[first] <= point);
  }

  // Rebuilds the totals over the edges not yet taken, scaled so that they cannot overflow. Returns
  // false if no weight is left.
  template <typename Candidates>
  bool rebuild_totals(const Candidates& candidates) {
    rebuilt_.resize(candidates.size());
    double largest = 0;
    for (int64_t i = 0; i < candidates.size(); ++i) {
      rebuilt_[i] = taken_.test(i) ? 0 : weights_[candidates[i]];
      largest = std::max(largest, rebuilt_[i]);
    }
    if (largest == 0) return false;
    double total = 0;
    for (int64_t i = 0; i < candidates.size(); ++i) rebuilt_[i] = total += rebuilt_[i] / largest;
    return std::isnormal(total);
  }

  const Fanout fanout_;
  Random random_;
  const Weights weights_;
  const double* const totals_;
  TakenFlags taken_;
  Buffer<double> rebuilt_;
  Buffer<double> kept_;
  Range kept_span_{-1, -1};
};

}  // namespace salient
