#pragma once

#include <cstdint>

namespace salient {

// The dropout mask is never stored: a hash of the seed, the row and the column decides whether an
// element is dropped. salient/kernels/dropout.py computes the same mask.
struct Dropout {
  uint64_t seed = 0;
  uint32_t threshold = 0;  // Of 2^24 levels, those below this are dropped.
  float scale = 1;

  uint32_t key_of(int64_t row) const {
    return mix(static_cast<uint32_t>(static_cast<uint64_t>(row) ^ seed)) +
           static_cast<uint32_t>(seed >> 32);
  }

  float factor(uint32_t key, int64_t column) const {
    return mix(key + static_cast<uint32_t>(column) * 0x61c88647u) >> 8 < threshold ? 0 : scale;
  }

 private:
  // The constants are those of Chris Wellons's lowbias32.
  static uint32_t mix(uint32_t bits) {
    bits = (bits ^ (bits >> 16)) * 0x7feb352du;
    bits = (bits ^ (bits >> 15)) * 0x846ca68bu;
    return bits ^ (bits >> 16);
  }
};

}  // namespace salient
