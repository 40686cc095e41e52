#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

namespace salient {

// A column is a borrowed, strided run of numbers stored at one of two widths. The width is a
// run-time flag: every loop over a column waits for memory, so a perfectly predicted branch costs
// nothing and spares a template instance for each combination of widths.
template <typename Narrow, typename Wide, typename Byte>
class Column {
 public:
  Column() = default;
  Column(Byte* data, int64_t size, int64_t stride_bytes, bool wide)
      : data_(data), size_(size), stride_(stride_bytes), wide_(wide) {}

  int64_t size() const { return size_; }
  bool empty() const { return size_ == 0; }

  Wide operator[](int64_t i) const { return wide_ ? load<Wide>(i) : load<Narrow>(i); }

  void set(int64_t i, Wide value) const
    requires(!std::is_const_v<Byte>)
  {
    wide_ ? store(i, value) : store(i, static_cast<Narrow>(value));
  }

  // Sets each `i` to `value(i)`, in a loop that vectorises if the values are consecutive.
  void fill(const auto& value) const
    requires(!std::is_const_v<Byte>)
  {
    wide_ ? fill_as<Wide>(value) : fill_as<Narrow>(value);
  }

  // Returns the values if they are narrow and consecutive, or else null.
  Byte* packed_narrow() const { return !wide_ && stride_ == sizeof(Narrow) ? data_ : nullptr; }

  void prefetch(int64_t i) const { __builtin_prefetch(data_ + i * stride_); }

 private:
  // Values are copied with memcpy, since a user's array need not be aligned.
  template <typename T>
  T load(int64_t i) const {
    T value;
    std::memcpy(&value, data_ + i * stride_, sizeof value);
    return value;
  }

  template <typename T>
  void store(int64_t i, T value) const {
    std::memcpy(data_ + i * stride_, &value, sizeof value);
  }

  template <typename T>
  void fill_as(const auto& value) const {
    if (stride_ != sizeof(T) || reinterpret_cast<uintptr_t>(data_) % alignof(T) != 0) {
      for (int64_t i = 0; i < size_; ++i) store(i, static_cast<T>(value(i)));
      return;
    }
    T* const out = reinterpret_cast<T*>(data_);
    for (int64_t i = 0, size = size_; i < size; ++i) out[i] = static_cast<T>(value(i));
  }

  Byte* data_ = nullptr;
  int64_t size_ = 0;
  int64_t stride_ = 0;
  bool wide_ = true;
};

using Ids = Column<int32_t, int64_t, const std::byte>;
using MutableIds = Column<int32_t, int64_t, std::byte>;
using Weights = Column<float, double, const std::byte>;

// Returns whether 0 <= id < limit.
inline bool in_range(int64_t id, int64_t limit) {
  return static_cast<uint64_t>(id) < static_cast<uint64_t>(limit);
}

}  // namespace salient
