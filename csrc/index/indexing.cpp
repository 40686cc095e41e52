#include "index/indexing.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <stdexcept>
#include <utility>
#include <vector>

#include "buffer.h"
#include "message.h"
#include "parallel.h"

namespace salient {
namespace {

constexpr int64_t kEdgesPerThread = 1 << 16;
constexpr int64_t kTargetsPerTask = 1 << 12;

// This is a two-level counting sort. Writing each edge straight to its place would miss the cache
// every time, so edges are first scattered into about a thousand buckets of consecutive targets,
// and each bucket is then sorted within the cache.
class Grouping {
 public:
  Grouping(Ids sources, Ids targets, std::span<int64_t> offsets, MutableIds grouped_sources,
           MutableIds edge_ids, int threads)
      : sources_(sources),
        targets_(targets),
        offsets_(offsets.data()),
        grouped_sources_(grouped_sources),
        edge_ids_(edge_ids),
        num_targets_(std::ssize(offsets) - 1),
        shift_(std::clamp(static_cast<int>(std::bit_width(offsets.size())) - 10, 0, 16)),
        num_buckets_((num_targets_ + bucket_width() - 1) >> shift_),
        threads_(static_cast<int>(
            std::clamp<int64_t>(targets.size() / kEdgesPerThread, 1, std::max(threads, 1)))),
        cursors_(threads_ * num_buckets_),
        bucket_starts_(num_buckets_ + 1),
        target_in_bucket_(targets.size()) {}

  void run() {
    parallel_for(threads_, threads_, [this](int64_t share) { count(share); });
    place_buckets();
    parallel_for(threads_, threads_, [this](int64_t share) { deal(share); });
    parallel_for(num_buckets_, threads_, [this](int64_t bucket) { sort(bucket); });
    offsets_[num_targets_] = targets_.size();
  }

 private:
  int64_t bucket_width() const { return int64_t{1} << shift_; }
  int64_t* cursors_of(int64_t share) { return cursors_.data() + share * num_buckets_; }
  Range edges_of(int64_t share) const {
    return {targets_.size() * share / threads_, targets_.size() * (share + 1) / threads_};
  }

  void count(int64_t share) {
    int64_t* counts = cursors_of(share);
    std::fill_n(counts, num_buckets_, 0);
    const auto [begin, end] = edges_of(share);
    for (int64_t edge = begin; edge < end; ++edge) {
      const int64_t target = targets_[edge];
      if (!in_range(target, num_targets_)) {
        throw std::invalid_argument(
            message("Edge ", edge, " ends at node ", target, ", but there are ", num_targets_));
      }
      ++counts[target >> shift_];
    }
  }

  // Within each bucket, the edges of earlier threads come first, which keeps the sort stable.
  void place_buckets() {
    int64_t position = 0;
    for (int64_t bucket = 0; bucket < num_buckets_; ++bucket) {
      bucket_starts_[bucket] = position;
      for (int64_t share = 0; share < threads_; ++share) {
        position += std::exchange(cursors_of(share)[bucket], position);
      }
    }
    bucket_starts_[num_buckets_] = position;
  }

  void deal(int64_t share) {
    int64_t* cursors = cursors_of(share);
    const auto [begin, end] = edges_of(share);
    for (int64_t edge = begin; edge < end; ++edge) {
      const int64_t target = targets_[edge];
      const int64_t position = cursors[target >> shift_]++;
      grouped_sources_.set(position, sources_[edge]);
      edge_ids_.set(position, edge);
      target_in_bucket_[position] = static_cast<uint16_t>(target & (bucket_width() - 1));
    }
  }

  void sort(int64_t bucket) {
    const Range range{bucket_starts_[bucket], bucket_starts_[bucket + 1]};
    const int64_t first_target = bucket << shift_;
    std::vector<int64_t> cursors(
        static_cast<size_t>(std::min(bucket_width(), num_targets_ - first_target)));
    std::vector<std::pair<int64_t, int64_t>> edges;
    edges.reserve(static_cast<size_t>(range.size()));
    for (int64_t position = range.begin; position < range.end; ++position) {
      edges.emplace_back(grouped_sources_[position], edge_ids_[position]);
      ++cursors[target_in_bucket_[position]];
    }
    std::exclusive_scan(cursors.begin(), cursors.end(), cursors.begin(), range.begin);
    std::ranges::copy(cursors, offsets_ + first_target);
    for (int64_t dealt = range.begin; const auto& [source, id] : edges) {
      const int64_t position = cursors[target_in_bucket_[dealt++]]++;
      grouped_sources_.set(position, source);
      edge_ids_.set(position, id);
    }
  }

  const Ids sources_;
  const Ids targets_;
  int64_t* const offsets_;
  const MutableIds grouped_sources_;
  const MutableIds edge_ids_;
  const int64_t num_targets_;
  const int shift_;
  const int64_t num_buckets_;
  const int threads_;
  Buffer<int64_t> cursors_;  // Each thread has a cursor for each bucket.
  Buffer<int64_t> bucket_starts_;
  Buffer<uint16_t> target_in_bucket_;
};

}  // namespace

int64_t first_descent(Ids ids) {
  for (int64_t i = 1; i < ids.size(); ++i) {
    if (ids[i] < ids[i - 1]) return i;
  }
  return -1;
}

void group_by_target(Ids sources, Ids targets, std::span<int64_t> offsets,
                     MutableIds grouped_sources, MutableIds edge_ids, int threads) {
  Grouping(sources, targets, offsets, grouped_sources, edge_ids, threads).run();
}

void order_by_time(const Csc& csc, Ids times, bool by_source, MutableIds ordered_sources,
                   MutableIds ordered_edge_ids, std::span<int64_t> ordered_times, int threads) {
  parallel_blocks(csc.num_targets(), kTargetsPerTask, threads, [&](int64_t begin, int64_t end) {
    std::vector<std::pair<int64_t, int64_t>> edges;  // Time and position.
    for (int64_t target = begin; target < end; ++target) {
      const Range range = csc.edges_into(target);
      edges.clear();
      for (int64_t position = range.begin; position < range.end; ++position) {
        const int64_t owner = by_source ? csc.source_at(position) : csc.edge_id_at(position);
        edges.emplace_back(times[owner], position);
      }
      std::ranges::sort(edges);
      for (int64_t place = range.begin; const auto& [time, position] : edges) {
        ordered_sources.set(place, csc.source_at(position));
        ordered_edge_ids.set(place, csc.edge_id_at(position));
        ordered_times.data()[place++] = time;
      }
    }
  });
}

void accumulate_weights(const Csc& csc, Weights weights, std::span<double> totals, int threads) {
  parallel_blocks(csc.num_targets(), kTargetsPerTask, threads, [&](int64_t begin, int64_t end) {
    for (int64_t target = begin; target < end; ++target) {
      const Range range = csc.edges_into(target);
      double total = 0;
      for (int64_t position = range.begin; position < range.end; ++position) {
        totals.data()[position] = total += weights[position];
      }
    }
  });
}

}  // namespace salient
