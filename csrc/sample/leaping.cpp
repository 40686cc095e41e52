#include "sample/leaping.h"

#include <algorithm>
#include <stdexcept>

namespace salient {
namespace {

void combine(Random::State& state, const Random::State& other) {
  for (size_t word = 0; word < state.size(); ++word) state[word] ^= other[word];
}

}  // namespace

Leap::Leap(int64_t run_length) {
  for (size_t bit = 0; bit < 8 * by_byte_.size(); ++bit) {
    Random::State alone{};
    alone[bit / 64] = uint64_t{1} << (bit % 64);
    Random random(alone);
    for (int64_t step = 0; step < run_length; ++step) random.next();
    auto& table = by_byte_[bit / 8];
    for (size_t value = 0; value < table.size(); ++value) {
      if ((value >> (bit % 8)) & 1) combine(table[value], random.state());
    }
  }
}

void Leap::write_states(uint64_t key, std::span<const int64_t> runs,
                        std::span<uint64_t> out) const {
  Random random(key);
  for (const int64_t count : runs) {
    Random::State state = random.fork().state();
    for (int64_t run = 0; run < count; ++run) {
      if (out.size() < state.size()) throw std::invalid_argument("the states do not fit");
      std::ranges::copy(state, out.begin());
      out = out.subspan(state.size());
      state = after(state);
    }
  }
}

Random::State Leap::after(const Random::State& state) const {
  Random::State result{};
  for (size_t i = 0; i < by_byte_.size(); ++i) {
    combine(result, by_byte_[i][(state[i / 8] >> (8 * (i % 8))) & 255]);
  }
  return result;
}

}  // namespace salient
