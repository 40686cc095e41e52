#include "gather/extent_reader.h"

#include <algorithm>
#include <cstring>
#include <exception>
#include <limits>
#include <numeric>
#include <stdexcept>
#include <system_error>

#include "message.h"

namespace salient {
namespace {

constexpr int64_t kLargestRead = 256 << 10;
constexpr int kMostDepth = 1024;
constexpr int64_t kLargestOffset = std::numeric_limits<int64_t>::max() / 4;

int64_t checked_block(int64_t block) {
  if (block < 1 || kLargestRead % block != 0) throw std::invalid_argument("the block is unusable");
  return block;
}

int checked_depth(int depth) {
  if (depth < 1 || depth > kMostDepth) throw std::invalid_argument("the depth is out of range");
  return depth;
}

void check(const Extents& extents, int64_t out_bytes) {
  for (int64_t i = 0, last_begin = 0, last_end = 0; i < extents.begins.size(); ++i) {
    const int64_t begin = extents.begins[i], size = extents.sizes[i], to = extents.destinations[i];
    const bool fits = size >= 0 && to >= 0 && size <= out_bytes - to;
    if (!fits || begin < last_begin || begin > kLargestOffset || begin + size < last_end) {
      throw std::invalid_argument("an extent is out of order, or does not fit the output");
    }
    last_begin = begin;
    last_end = begin + size;
  }
}

std::exception_ptr failure(int64_t result, int64_t offset) {
  if (result == 0) {
    return std::make_exception_ptr(std::out_of_range(message("it ends before byte ", offset + 1)));
  }
  return std::make_exception_ptr(
      std::system_error(static_cast<int>(-result), std::generic_category()));
}

}  // namespace

ExtentReader::ExtentReader(int file, int depth, int64_t most_gap, int64_t block)
    : depth_(checked_depth(depth)),
      most_gap_(most_gap),
      block_(checked_block(block)),
      buffers_(static_cast<size_t>(depth * kLargestRead + block_)),
      queue_(file, depth) {
  // A fork would make the buffers copy-on-write, and on older kernels a direct read that is under
  // way could then land in the child's copy.
  buffers_.withhold_from_forks();
}

ReadCounts ExtentReader::read(const Extents& extents, std::span<std::byte> out) {
  check(extents, std::ssize(out));
  std::vector<Span> spans = merge(extents);
  std::vector<Span*> in_slot(static_cast<size_t>(depth_));
  std::vector<uint64_t> idle(in_slot.size());
  std::iota(idle.begin(), idle.end(), 0);

  ReadCounts counts;
  std::exception_ptr error;  // An error waits until no read can still write to a buffer.
  std::vector<ReadQueue::Read> reads;
  for (auto next = spans.begin();;) {
    for (; !error && next != spans.end() && !idle.empty(); idle.pop_back()) {
      in_slot[idle.back()] = &*next;
      reads.push_back(rest_of(*next++, idle.back()));
    }
    if (idle.size() == in_slot.size()) break;
    queue_.start(reads);
    counts.reads += std::ssize(reads);
    reads.clear();
    for (const auto [slot, result] : queue_.wait()) {
      Span& span = *in_slot[slot];
      // A read may stop short, and is then repeated from the last whole block.
      const int64_t filled = block_start(span.filled) + result;
      if (result < 0 || filled <= span.filled) {
        error = failure(std::min<int64_t>(result, 0), span.begin + span.filled);
        idle.push_back(slot);
        continue;
      }
      counts.bytes += result;
      span.filled = filled;
      if (span.begin + filled < span.end) {
        reads.push_back(rest_of(span, slot));
      } else {
        copy_out(extents, span, slot, out);
        idle.push_back(slot);
      }
    }
  }
  if (error) std::rethrow_exception(error);
  return counts;
}

std::vector<ExtentReader::Span> ExtentReader::merge(const Extents& extents) const {
  std::vector<Span> spans;
  for (int64_t i = 0; i < extents.begins.size(); ++i) {
    const int64_t end = extents.begins[i] + extents.sizes[i];
    int64_t begin = extents.begins[i];
    // An extent that repeats or overlaps the one before it also lies in that one's spans.
    for (auto span = spans.rbegin(); span != spans.rend() && span->end > begin; ++span) {
      span->last = i + 1;
    }
    if (!spans.empty()) begin = std::max(begin, spans.back().end);
    while (begin < end) {
      if (spans.empty() || block_start(begin) - spans.back().end > most_gap_ ||
          begin >= spans.back().begin + kLargestRead) {
        spans.push_back({block_start(begin), begin, 0, i, i});
      }
      Span& span = spans.back();
      begin = span.end = std::min(end, span.begin + kLargestRead);
      span.last = i + 1;
    }
  }
  return spans;
}

ReadQueue::Read ExtentReader::rest_of(const Span& span, uint64_t slot) {
  const int64_t done = block_start(span.filled);
  const int64_t size = block_start(span.end - span.begin + block_ - 1);
  return {span.begin + done, size - done, buffer(slot) + done, slot};
}

void ExtentReader::copy_out(const Extents& extents, const Span& span, uint64_t slot,
                            std::span<std::byte> out) {
  constexpr int64_t kLookahead = 8;
  const std::byte* bytes = buffer(slot);
  for (int64_t i = span.first; i < span.last; ++i) {
    if (i + kLookahead < span.last) {
      __builtin_prefetch(out.data() + extents.destinations[i + kLookahead], 1);
    }
    const int64_t begin = extents.begins[i];
    const int64_t from = std::max(begin, span.begin);
    const int64_t to = std::min(begin + extents.sizes[i], span.end);
    if (from >= to) continue;
    std::memcpy(out.data() + extents.destinations[i] + (from - begin), bytes + (from - span.begin),
                static_cast<size_t>(to - from));
  }
}

std::byte* ExtentReader::buffer(uint64_t slot) {
  const auto address = reinterpret_cast<uintptr_t>(buffers_.data());
  return reinterpret_cast<std::byte*>(buffers_.data()) +
         (-address % static_cast<uintptr_t>(block_)) + slot * kLargestRead;
}

}  // namespace salient
