#pragma once

#include <cstdint>

#include "column.h"
#include "index/csc.h"
#include "random.h"

namespace salient {

// Gives every node a random 64-bit number that depends only on a key. The upper half, its lead,
// takes only 32-bit arithmetic, so that eight nodes at a time can be ruled out by that alone.
class Lottery {
 public:
  explicit Lottery(uint64_t key) : key_(key), salt_(split_mix(key)) {}

  uint64_t number(int64_t node) const {
    return uint64_t{lead(node)} << 32 |
           split_mix(key_ + static_cast<uint64_t>(node + 1) * kGoldenGamma) >> 32;
  }

  // Writes the positions among `candidates` whose source has a lead of at most `limit`, and returns
  // their number. Returns 0 unless the sources ascend, which shows that none of them repeats.
  template <typename Candidates>
  int64_t shortlist(Ids sources, Candidates candidates, uint32_t limit, int64_t* out) const {
    int64_t count = 0;
    for (int64_t i = 0, previous = -1; i < candidates.size(); ++i) {
      const int64_t source = sources[candidates[i]];
      if (source <= previous) return 0;
      previous = source;
      out[count] = candidates[i];
      count += lead(source) <= limit;
    }
    return count;
  }

  // Makes the same shortlist, with vector instructions where the processor and the ids allow.
  int64_t shortlist(Ids sources, Range candidates, uint32_t limit, int64_t* out) const;

 private:
  // This xor-shifts and multiplies, with the constants of Wellons's lowbias32 and then the golden
  // ratio. After only two rounds, ids at some regular strides favour some orders by a few percent.
  template <typename Bits>
  [[gnu::always_inline]] static void scramble(Bits& bits, uint64_t salt) {
    bits += static_cast<uint32_t>(salt);
    bits = (bits ^ (bits >> 16)) * 0x7feb352du;
    bits = (bits ^ (bits >> 15)) * 0x846ca68bu;
    bits = (bits ^ (bits >> 16)) * 0x9e3779b1u;
  }

  uint32_t lead(int64_t node) const {
    const uint64_t upper = static_cast<uint64_t>(node) >> 32;
    auto bits = static_cast<uint32_t>(node);
    scramble(bits, upper == 0 ? salt_ : split_mix(salt_ + upper));
    return bits;
  }

  int64_t shortlist_with_avx2(const std::byte* sources, Range candidates, uint32_t limit,
                              int64_t* out) const;

  uint64_t key_;
  uint64_t salt_;
};

}  // namespace salient
