// This file parses CSV lines of plain numbers, on which pyarrow would spend most of a conversion.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <type_traits>

namespace salient {

// Fills `values`, `width` to a line. Returns false if anything in the text is unusual.
template <typename T>
bool parse_plain(std::span<const uint8_t> text, int64_t width, std::span<T> values) {
  constexpr bool kHasFractions = std::is_floating_point_v<T>;
  constexpr int64_t kMostDigits = 18;
  // A double holds each of these powers exactly, so scaling by one of them rounds only once.
  constexpr auto kPowersOfTen = [] {
    std::array<double, 23> powers{1};
    for (size_t i = 1; i < powers.size(); ++i) powers[i] = 10 * powers[i - 1];
    return powers;
  }();
  // The final newline stops each of the loops below.
  if (text.empty() || text.back() != '\n') return false;
  const uint8_t *at = text.data(), *const end = at + text.size();
  const auto append_digits = [&](uint64_t& number) {
    const uint8_t* const start = at;
    for (; *at >= '0' && *at <= '9'; ++at) number = 10 * number + *at - '0';
    return at - start;
  };
  for (int64_t column = 0; T& value : values) {
    if (at == end) return false;
    const bool is_negative = *at == '-';
    at += is_negative;
    uint64_t number = 0, power = 0;
    int64_t count = append_digits(number), places = 0;
    if (kHasFractions && *at == '.') {
      ++at;
      count += places = append_digits(number);
    }
    if (kHasFractions && *at == 'e') {
      const uint8_t sign = *++at;
      at += sign == '-' || sign == '+';
      if (const int64_t digits = append_digits(power); digits == 0 || digits > 3) return false;
      places += (sign == '-' ? 1 : -1) * static_cast<int64_t>(power);
    }
    column = column + 1 == width ? 0 : column + 1;
    if (*at++ != (column == 0 ? '\n' : ',') || count == 0 || count > kMostDigits) return false;
    if (places < 0 || places >= std::ssize(kPowersOfTen)) return false;
    value = static_cast<T>(number);
    if constexpr (kHasFractions) {
      value = static_cast<T>(static_cast<double>(number) / kPowersOfTen.data()[places]);
    }
    value *= static_cast<T>(1 - 2 * is_negative);
  }
  return at == end;
}

}  // namespace salient
