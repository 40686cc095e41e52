#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <future>
#include <vector>

namespace salient {

// Calls work(task) for every task in [0, tasks) on at most `threads` threads, the caller's among
// them. An exception reaches the caller once every thread has stopped.
template <typename Work>
void parallel_for(int64_t tasks, int threads, const Work& work) {
  std::atomic<int64_t> next = 0;
  const auto drain = [&] {
    for (int64_t task = next++; task < tasks; task = next++) work(task);
  };
  std::vector<std::future<void>> helpers;
  for (int64_t i = 1; i < std::min<int64_t>(threads, tasks); ++i) {
    helpers.push_back(std::async(std::launch::async, drain));
  }
  drain();
  for (auto& helper : helpers) helper.get();
}

// Calls work(begin, end) on consecutive blocks of at most `grain` items that cover [0, size).
template <typename Work>
void parallel_blocks(int64_t size, int64_t grain, int threads, const Work& work) {
  parallel_for((size + grain - 1) / grain, threads,
               [&](int64_t block) { work(block * grain, std::min(size, (block + 1) * grain)); });
}

}  // namespace salient
