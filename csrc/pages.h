#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>

namespace salient {

inline constexpr size_t kHugePageBytes = size_t{2} << 20;

// An uninitialised block of memory. A large one comes straight from the system, on huge pages where
// it allows, and goes straight back to it.
class Pages {
 public:
  Pages() = default;
  explicit Pages(size_t size);
  Pages(Pages&& other) noexcept { *this = std::move(other); }
  Pages& operator=(Pages&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~Pages();

  uint8_t* data() const { return data_; }
  size_t size() const { return size_; }

 private:
  uint8_t* data_ = nullptr;
  size_t size_ = 0;
};

// Asks the system to move the whole huge pages within [begin, end) onto huge pages. Addresses and
// contents stay as they are. Memory that is untouched, file-backed or shared with another process
// is left alone, because moving it would make this process larger. Does nothing outside Linux.
void promote_to_huge_pages(uintptr_t begin, uintptr_t end);

}  // namespace salient
