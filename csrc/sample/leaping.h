// This file cuts the sampler's random streams into runs, which a GPU's lanes then draw all at once.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "random.h"

namespace salient {

// Advances a generator by a whole run. A step is linear in the state's bits, so where a state ends
// up is the XOR of where each of its bytes would alone, and those are tabulated.
class Leap {
 public:
  explicit Leap(int64_t run_length);

  // The sampler forks a stream from `key` for each hop and relation in turn. For stream i, this
  // writes the states at which its first runs[i] runs begin.
  void write_states(uint64_t key, std::span<const int64_t> runs, std::span<uint64_t> out) const;

 private:
  Random::State after(const Random::State& state) const;

  std::array<std::array<Random::State, 256>, sizeof(Random::State)> by_byte_{};
};

}  // namespace salient
