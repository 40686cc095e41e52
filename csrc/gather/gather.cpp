#include "gather/gather.h"

#include <algorithm>
#include <cstring>
#include <stdexcept>

#include "pages.h"
#include "parallel.h"

namespace salient {
namespace {

constexpr int64_t kLookahead = 16;
constexpr int64_t kCacheLineBytes = 64;
constexpr int64_t kMostPrefetchedBytes = 512;  // Past this, the hardware's prefetcher keeps up.
constexpr int64_t kRowsPerTask = 1 << 14;
constexpr int64_t kLeastPromotedBytes = 32 << 20;

// This is always inlined, since GCC drops calls to a function that only prefetches.
[[gnu::always_inline]] inline void prefetch_row(const std::byte* row, int64_t bytes) {
  const int64_t prefetched = std::min(bytes, kMostPrefetchedBytes);
  for (int64_t at = 0; at < prefetched; at += kCacheLineBytes) __builtin_prefetch(row + at);
  __builtin_prefetch(row + prefetched - 1);
}

// Returns the offset of every index along `axes`, in C order.
std::vector<int64_t> offsets_along(std::span<const StridedRows::Axis> axes) {
  std::vector<int64_t> offsets{0};
  for (const auto [size, stride] : axes) {
    std::vector<int64_t> finer;
    for (const int64_t offset : offsets) {
      for (int64_t i = 0; i < size; ++i) finer.push_back(offset + i * stride);
    }
    offsets = std::move(finer);
  }
  return offsets;
}

}  // namespace

StridedRows::StridedRows(const std::byte* data, int64_t item_bytes, std::span<const Axis> axes,
                         size_t row_axis)
    : data_(data), run_bytes_(item_bytes) {
  if (row_axis >= axes.size()) throw std::invalid_argument("the row axis does not exist");
  rows_ = axes[row_axis];
  planes_ = offsets_along(axes.first(row_axis));
  auto inner = axes.subspan(row_axis + 1);
  while (!inner.empty() && (inner.back().stride == run_bytes_ || inner.back().size == 1)) {
    run_bytes_ *= inner.back().size;
    inner = inner.first(inner.size() - 1);
  }
  runs_ = offsets_along(inner);
}

void StridedRows::gather(Ids ids, std::byte* out, int threads) {
  if (row_bytes() == 0) return;
  promote_pages(ids.size() * row_bytes());
  // A copy of constant size compiles to one instruction, which costs far less than a call.
  const auto copy = run_bytes_ == 1   ? &StridedRows::copy_rows<1>
                    : run_bytes_ == 2 ? &StridedRows::copy_rows<2>
                    : run_bytes_ == 4 ? &StridedRows::copy_rows<4>
                    : run_bytes_ == 8 ? &StridedRows::copy_rows<8>
                                      : &StridedRows::copy_rows<0>;
  const int64_t stride = std::ssize(runs_) * run_bytes_;
  parallel_blocks(ids.size(), kRowsPerTask, threads, [&](int64_t begin, int64_t end) {
    for (int64_t first = begin; const int64_t plane : planes_) {
      (this->*copy)(data_ + plane, ids, begin, end, out + first * stride);
      first += ids.size();
    }
  });
}

// kRunBytes is run_bytes_, or 0 for any.
template <size_t kRunBytes>
void StridedRows::copy_rows(const std::byte* plane, Ids ids, int64_t begin, int64_t end,
                            std::byte* out) const {
  const size_t run_bytes = kRunBytes != 0 ? kRunBytes : static_cast<size_t>(run_bytes_);
  const auto [num_rows, stride] = rows_;
  const std::span<const int64_t> runs = runs_;
  for (int64_t i = begin; i < end; ++i) {
    if (i + kLookahead < end && in_range(ids[i + kLookahead], num_rows)) {
      const std::byte* ahead = plane + ids[i + kLookahead] * stride;
      kRunBytes == 0 ? prefetch_row(ahead, run_bytes_) : __builtin_prefetch(ahead);
    }
    const int64_t id = ids[i];
    check_row(id, num_rows);
    for (const int64_t run : runs) {
      std::memcpy(out, plane + id * stride + run, run_bytes);
      out += run_bytes;
    }
  }
}

// Random rows on small pages, as torch allocates them, miss the TLB every time. Each gather moves
// as many bytes onto huge pages as it copies, so the cost never exceeds that of the work done.
void StridedRows::promote_pages(int64_t bytes) {
  const int64_t total = rows_.size * row_bytes();
  if (total < kLeastPromotedBytes || rows_.stride != row_bytes() || promoted_bytes_ >= total)
    return;
  const int64_t done = promoted_bytes_.fetch_add(bytes);
  if (done >= total) return;
  const auto start = reinterpret_cast<uintptr_t>(data_);
  // Steps overlap by one page, so that the page across their boundary is whole in one of them.
  const int64_t upto = std::min(total, done + bytes + static_cast<int64_t>(kHugePageBytes) - 1);
  promote_to_huge_pages(start + static_cast<uintptr_t>(done), start + static_cast<uintptr_t>(upto));
}

void move_rows(std::span<const std::byte> source, Ids ids, std::span<std::byte> out, Ids positions,
               int64_t row_bytes, int threads) {
  if (row_bytes == 0) return;
  const int64_t num_rows = std::ssize(source) / row_bytes, num_out = std::ssize(out) / row_bytes;
  parallel_blocks(ids.size(), kRowsPerTask, threads, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      if (i + kLookahead < end && in_range(ids[i + kLookahead], num_rows)) {
        prefetch_row(source.data() + ids[i + kLookahead] * row_bytes, row_bytes);
      }
      const int64_t id = ids[i], position = positions[i];
      check_row(id, num_rows);
      check_row(position, num_out);
      std::memcpy(out.data() + position * row_bytes, source.data() + id * row_bytes,
                  static_cast<size_t>(row_bytes));
    }
  });
}

}  // namespace salient
