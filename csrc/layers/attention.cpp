#include "layers/attention.h"

#include <algorithm>
#include <cmath>

#include "layers/vectors.h"
#include "parallel.h"

namespace salient {
namespace {

constexpr int64_t kTargetsPerTask = 256;

// This computes the attention of one target.
struct Target {
  const Attention& job;
  int64_t row;

  // Calls visit(source, slot, dropout key) for the target itself and then for each edge.
  template <typename Visit>
  void each_source(const Visit& visit) const {
    const Range edges = job.neighbors.edges_into(row);
    for (int64_t edge = edges.begin - 1; edge < edges.end; ++edge) {
      const bool is_own = edge < edges.begin;
      const int64_t source = is_own ? row : job.neighbors.sources[edge];
      check_row(source, job.x.rows);
      const int64_t slot = is_own ? job.neighbors.sources.size() + row : edge;
      visit(source, slot, job.dropout.key_of(is_own ? 2 * row + 1 : 2 * edge));
    }
  }

  float sum(int64_t source, int64_t head) const {
    return job.as_source.data()[source * job.heads + head] +
           job.as_target.data()[row * job.heads + head];
  }

  float score(int64_t source, int64_t slot, int64_t head) const {
    if (source == row && slot < job.neighbors.sources.size()) return -INFINITY;
    const float value = sum(source, head);
    return value > 0 ? value : value * job.slope;
  }
};

void check(const Attention& job, int64_t targets, int64_t width, int64_t totals) {
  const bool fits = job.heads > 0 && width == job.heads * job.x.width && targets <= job.x.rows &&
                    job.neighbors.bounds.size() == targets + 1 && totals == targets * job.heads &&
                    std::ssize(job.as_source) == job.x.rows * job.heads &&
                    std::ssize(job.as_target) == totals;
  if (!fits) throw std::invalid_argument("the arrays of an attention do not match");
}

void attend_to(Target target, float* log_totals, float* __restrict sums, float* __restrict row) {
  const Attention& job = target.job;
  const int64_t width = job.x.width;
  for (int64_t head = 0; head < job.heads; ++head) {
    float peak = -INFINITY, total = 0;
    target.each_source([&](int64_t source, int64_t slot, uint32_t) {
      peak = std::max(peak, target.score(source, slot, head));
    });
    target.each_source([&](int64_t source, int64_t slot, uint32_t) {
      total += std::exp(target.score(source, slot, head) - peak);
    });
    log_totals[head] = peak + std::log(total);
  }
  std::fill_n(sums, job.heads * width, 0.0f);
  target.each_source([&](int64_t source, int64_t slot, uint32_t key) {
    job.neighbors.prefetch(job.x, slot);
    job.x.read(source, [=](int64_t i, float value) { row[i] = value; });
    for (int64_t head = 0; head < job.heads; ++head) {
      const float weight = std::exp(target.score(source, slot, head) - log_totals[head]) *
                           job.dropout.factor(key, head);
      for (int64_t i = 0; i < width; ++i) sums[head * width + i] += weight * row[i];
    }
  });
}

}  // namespace

void attend(const Attention& job, const MutableMatrix& out, std::span<float> log_totals,
            int threads) {
  check(job, out.rows, out.width, std::ssize(log_totals));
  parallel_blocks(out.rows, kTargetsPerTask, threads, [&](int64_t begin, int64_t end) {
    Scratch scratch(2, out.width);
    vectorised([&] {
      for (int64_t row = begin; row < end; ++row) {
        attend_to({job, row}, log_totals.data() + row * job.heads, scratch[0], scratch[1]);
        out.write(row, scratch[0]);
      }
    });
  });
}

void attend_backward(const Attention& job, const Matrix& out, std::span<const float> log_totals,
                     const Matrix& grad_output, const AttentionGradients& gradients, int threads) {
  const int64_t heads = job.heads, width = job.x.width;
  const int64_t slots = (job.neighbors.sources.size() + out.rows) * heads;
  check(job, out.rows, out.width, std::ssize(log_totals));
  check(job, grad_output.rows, grad_output.width, std::ssize(gradients.of_targets));
  if (std::ssize(gradients.weights) != slots || std::ssize(gradients.of_scores) != slots) {
    throw std::invalid_argument("an attention's gradients need a row per edge and per target");
  }
  parallel_blocks(out.rows, kTargetsPerTask, threads, [&](int64_t begin, int64_t end) {
    Scratch upstream(heads, width), values(1, width), means(1, heads);
    const auto read = [](const Matrix& from, int64_t row, float* to) {
      from.read(row, [=](int64_t i, float value) { to[i] = value; });
    };
    vectorised([&] {
      for (int64_t row = begin; row < end; ++row) {
        const Target target{job, row};
        float* of_target = gradients.of_targets.data() + row * heads;
        for (int64_t head = 0; head < heads; ++head) {
          read(grad_output.columns(head * width, width), row, upstream[head]);
          read(out.columns(head * width, width), row, values[0]);
          // A softmax's gradient subtracts this weighted mean of the weights' gradients.
          means[0][head] = dot(upstream[head], values[0], width);
          of_target[head] = 0;
        }
        target.each_source([&](int64_t source, int64_t slot, uint32_t key) {
          job.neighbors.prefetch(job.x, slot);
          read(job.x, source, values[0]);
          for (int64_t head = 0; head < heads; ++head) {
            const float total = log_totals.data()[row * heads + head];
            const float share = std::exp(target.score(source, slot, head) - total);
            const float kept = job.dropout.factor(key, head);
            float of_score =
                share * (kept * dot(upstream[head], values[0], width) - means[0][head]);
            if (!(target.sum(source, head) > 0)) of_score *= job.slope;
            gradients.weights.data()[slot * heads + head] = share * kept;
            gradients.of_scores.data()[slot * heads + head] = of_score;
            of_target[head] += of_score;
          }
        });
      }
    });
  });
}

}  // namespace salient
