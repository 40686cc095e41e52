// This file makes checked views of Python arrays. It never converts or copies: a wrong array is an
// error.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <stdexcept>
#include <type_traits>
#include <utility>

#include "column.h"
#include "index/links.h"

namespace salient::python {

namespace nb = nanobind;

// These carry no constraint that nanobind could meet by making a silent copy.
using Input = nb::ndarray<nb::ro, nb::device::cpu>;
using Output = nb::ndarray<nb::device::cpu>;

inline int64_t length(const auto& array) {
  if (array.ndim() != 1) throw nb::value_error("expected an array of one dimension");
  return static_cast<int64_t>(array.shape(0));
}

template <typename Narrow, typename Wide, typename Array>
auto column(const Array& array) {
  using Byte = std::conditional_t<Array::ReadOnly, const std::byte, std::byte>;
  const bool wide = array.dtype() == nb::dtype<Wide>();
  if (!wide && array.dtype() != nb::dtype<Narrow>()) throw nb::type_error("unexpected array dtype");
  const int64_t size = length(array);
  return Column<Narrow, Wide, Byte>(static_cast<Byte*>(array.data()), size,
                                    array.stride(0) * static_cast<int64_t>(array.itemsize()), wide);
}

inline auto ids(const auto& array) { return column<int32_t, int64_t>(array); }
inline Weights weights(const Input& array) { return column<float, double>(array); }

inline auto ids(const auto& array, int64_t size) {
  if (length(array) != size) throw nb::value_error("an array has the wrong length");
  return ids(array);
}

inline Links links(const Input& sources, const Input& targets) {
  return {ids(sources), ids(targets, length(sources))};
}

template <typename T>
std::span<T> contiguous(const auto& array) {
  if (array.dtype() != nb::dtype<std::remove_const_t<T>>()) {
    throw nb::type_error("unexpected array dtype");
  }
  const bool aligned = reinterpret_cast<uintptr_t>(array.data()) % alignof(T) == 0;
  if ((length(array) > 1 && array.stride(0) != 1) || (array.size() > 0 && !aligned)) {
    throw nb::value_error("expected a contiguous, aligned array");
  }
  return {static_cast<T*>(array.data()), array.size()};
}

template <typename T>
std::span<T> contiguous(const auto& array, int64_t size) {
  if (length(array) != size) throw nb::value_error("an array has the wrong length");
  return contiguous<T>(array);
}

template <typename Array>
auto bytes(const Array& array) {
  using Byte = std::conditional_t<Array::ReadOnly, const std::byte, std::byte>;
  int64_t expected = 1;
  for (size_t axis = array.ndim(); axis-- > 0 && array.size() > 0;) {
    if (array.shape(axis) > 1 && array.stride(axis) != expected) {
      throw nb::value_error("expected a contiguous array");
    }
    expected *= static_cast<int64_t>(array.shape(axis));
  }
  return std::span<Byte>(static_cast<Byte*>(array.data()), array.nbytes());
}

// Returns a NumPy array that owns `container`.
template <typename Container>
auto adopt(Container&& container) {
  auto owned = std::make_unique<Container>(std::move(container));
  const nb::capsule owner(owned.get(), [](void* p) noexcept { delete static_cast<Container*>(p); });
  Container& held = *owned.release();
  using Element = std::remove_reference_t<decltype(*held.data())>;
  return nb::ndarray<nb::numpy, Element>(held.data(), {static_cast<size_t>(held.size())}, owner);
}

}  // namespace salient::python
