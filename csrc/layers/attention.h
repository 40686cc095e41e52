#pragma once

#include <span>

#include "layers/aggregation.h"

namespace salient {

// This describes GAT's attention: for each target and head, a softmax over its sources and itself,
// dropout, and the weighted sum of their rows. A self-loop among the edges gets no weight.
//
// The spans are contiguous, with a column per head.
struct Attention {
  Matrix x;
  Neighbors neighbors;
  int64_t heads = 0;
  std::span<const float> as_source;  // This has a row for each row of x.
  std::span<const float> as_target;
  float slope = 0;
  Dropout dropout;
};

// `out` has each head's sum side by side. `log_totals` gets the logarithm of each softmax's
// divisor.
void attend(const Attention& job, const MutableMatrix& out, std::span<float> log_totals,
            int threads);

// `weights` and `of_scores` have a row for each edge, and then one for each target's attention to
// itself.
struct AttentionGradients {
  std::span<float> weights;  // These are after dropout, and carry `grad_output` to x.
  std::span<float> of_scores;
  std::span<float> of_targets;
};

void attend_backward(const Attention& job, const Matrix& out, std::span<const float> log_totals,
                     const Matrix& grad_output, const AttentionGradients& gradients, int threads);

}  // namespace salient
