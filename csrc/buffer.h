#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "pages.h"

namespace salient {

// A buffer is a growable array for scratch space. Unlike std::vector it leaves new elements
// uninitialised, and a large one lies on huge pages. Shrinking keeps the memory.
template <typename T>
class Buffer {
  static_assert(std::is_trivially_copyable_v<T>);

 public:
  Buffer() = default;
  explicit Buffer(int64_t size) { resize(size); }

  int64_t size() const { return size_; }
  T* data() { return reinterpret_cast<T*>(pages_.data()); }
  const T* data() const { return reinterpret_cast<const T*>(pages_.data()); }
  T& operator[](int64_t i) { return data()[i]; }
  const T& operator[](int64_t i) const { return data()[i]; }

  void clear() { resize(0); }

  void resize(int64_t size) {
    const size_t bytes = static_cast<size_t>(size) * sizeof(T);
    if (bytes > pages_.size()) {
      Pages larger(bytes + bytes / 4);
      std::copy_n(data(), size_, reinterpret_cast<T*>(larger.data()));
      pages_ = std::move(larger);
    }
    pages_.use(bytes);
    size_ = size;
  }

  // Adds `count` elements and returns the first of them.
  T* extend(int64_t count) {
    resize(size_ + count);
    return data() + size_ - count;
  }

 private:
  Pages pages_;
  int64_t size_ = 0;
};

}  // namespace salient
