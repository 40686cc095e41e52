#pragma once

#include <array>
#include <bit>
#include <cstdint>

namespace salient {

// Maps a uniform `bits` to [0, bound) without a division, as the high half of a 128-bit product.
inline uint64_t scale_to(uint64_t bits, uint64_t bound) {
  __extension__ using Product = unsigned __int128;
  return static_cast<uint64_t>((static_cast<Product>(bits) * bound) >> 64);
}

// SplitMix64 (Steele, Lea and Flood): split_mix(key + i * kGoldenGamma) is the i-th of a stream.
inline constexpr uint64_t kGoldenGamma = 0x9e3779b97f4a7c15;
inline uint64_t split_mix(uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

// This is xoshiro256++ (Blackman and Vigna). Keys that differ by one give unrelated streams.
class Random {
 public:
  using State = std::array<uint64_t, 4>;

  explicit Random(uint64_t key = 0) {
    for (uint64_t& word : state_) word = split_mix(key += kGoldenGamma);
  }
  explicit Random(const State& state) : state_(state) {}

  const State& state() const { return state_; }

  // Draws uniformly from [0, bound). All 64 bits are used, so the skew is below bound / 2^64.
  int64_t below(int64_t bound) {
    return static_cast<int64_t>(scale_to(next(), static_cast<uint64_t>(bound)));
  }

  // Draws uniformly from [0, 1).
  double fraction() { return static_cast<double>(next() >> 11) * 0x1p-53; }

  // Returns an independent generator, for one piece of the work.
  Random fork() { return Random(next()); }

  uint64_t next() {
    auto& [a, b, c, d] = state_;
    const uint64_t result = std::rotl(a + d, 23) + a;
    const uint64_t shifted = b << 17;
    c ^= a;
    d ^= b;
    b ^= c;
    a ^= d;
    c ^= shifted;
    d = std::rotl(d, 45);
    return result;
  }

 private:
  State state_;
};

}  // namespace salient
