#include "layers/aggregation.h"

#include <algorithm>

#include "layers/vectors.h"
#include "parallel.h"

namespace salient {
namespace {

constexpr int64_t kValuesPerTask = 1 << 18;

void activate(Activation activation, int64_t row, float* __restrict values, int64_t width) {
  const uint32_t key = activation.key_of(row);
  const float slope = activation.slope;
  for (int64_t i = 0; i < width; ++i) {
    const float leaked = slope == 0 ? 0 : values[i] * slope;
    values[i] = (values[i] <= 0 ? leaked : values[i]) * activation.dropout.factor(key, i);
  }
}

void differentiate(Activation activation, int64_t row, const float* __restrict inputs,
                   float* __restrict gradients, int64_t width) {
  const uint32_t key = activation.key_of(row);
  for (int64_t i = 0; i < width; ++i) {
    gradients[i] *= (inputs[i] <= 0 ? activation.slope : 1) * activation.dropout.factor(key, i);
  }
}

// The job is a copy, which no store can alias.
void aggregate_rows(const Aggregation job, const MutableMatrix out, Range targets,
                    float* __restrict sums, float* __restrict scratch) {
  const int64_t width = out.width;
  const auto keep = [=](int64_t i, float value) { scratch[i] = value; };
  const auto add = [&](const Matrix& from, int64_t row, float weight) {
    if (!job.activation || job.gate) {
      return from.read(row, [=](int64_t i, float value) { sums[i] += weight * value; });
    }
    from.read(row, keep);
    activate(*job.activation, row, scratch, width);
    for (int64_t i = 0; i < width; ++i) sums[i] += weight * scratch[i];
  };
  for (int64_t target = targets.begin; target < targets.end; ++target) {
    std::fill_n(sums, width, 0.0f);
    const Range edges = job.neighbors.edges_into(target);
    for (int64_t edge = edges.begin; edge < edges.end; ++edge) {
      job.neighbors.prefetch(job.x, edge);
      const float weight = job.weights.empty() ? 1 : job.weights[static_cast<size_t>(edge)];
      add(job.x, job.neighbors.sources[edge], weight);
    }
    if (job.is_mean && edges.size() > 1) {
      for (int64_t i = 0; i < width; ++i) sums[i] /= static_cast<float>(edges.size());
    }
    if (target < job.added.rows) add(job.added, target, 1);
    if (job.gate) {
      job.gate->read(target, keep);
      differentiate(*job.activation, target, scratch, sums, width);
    }
    out.write(target, sums);
  }
}

}  // namespace

void aggregate(const Aggregation& job, const MutableMatrix& out, int threads) {
  const auto [sources, bounds] = job.neighbors;
  const bool fits = job.x.width == out.width && (bounds.empty() || bounds.size() == out.rows + 1) &&
                    (job.weights.empty() || std::ssize(job.weights) == sources.size()) &&
                    (job.added.rows == 0 || job.added.width == out.width) &&
                    (!job.gate || (job.activation && job.gate->width == out.width));
  if (!fits) throw std::invalid_argument("the arrays of an aggregation do not match");
  if (out.rows == 0 || out.width == 0) return;
  const int64_t values_per_row = out.width * (sources.size() / out.rows + 1);
  const int64_t grain = kValuesPerTask / values_per_row + 1;
  parallel_blocks(out.rows, grain, threads, [&](int64_t begin, int64_t end) {
    Scratch scratch(2, out.width);
    vectorised([&] { aggregate_rows(job, out, {begin, end}, scratch[0], scratch[1]); });
  });
}

}  // namespace salient
