// 8-bit floats of the kind E4M3FN: a sign, 4 bits of exponent and 3 of
// fraction.
#ifndef QUANTD_ENGINE_ENCODING_FLOAT8_H_
#define QUANTD_ENGINE_ENCODING_FLOAT8_H_

#include <bit>
#include <cmath>
#include <cstdint>

namespace quantd {

inline constexpr int kMaxFloat8 = 448;
inline constexpr float kLeastNormalFloat8 = 0x1p-6F;
inline constexpr float kLeastFloat8 = 0x1p-9F;

// Ties go to even, and what is too large becomes the largest. It vectorizes.
inline float RoundToFloat8(float value) {
  float magnitude = std::abs(value);
  magnitude = magnitude > kMaxFloat8 ? kMaxFloat8 : magnitude;
  const float normal =
      magnitude < kLeastNormalFloat8 ? kLeastNormalFloat8 : magnitude;
  // Adding 2^20 times the leading power of two leaves 3 bits of fraction.
  const float shift =
      std::bit_cast<float>(std::bit_cast<uint32_t>(normal) & 0x7F800000U) *
      0x1p20F;
  return std::copysign((magnitude + shift) - shift, value);
}

// How far the two kinds' exponents are biased apart, in a float8's bits.
inline constexpr uint32_t kFloat8Rebias = (127 - 7) << 3;

// For a finite value.
inline uint8_t Float8Bits(float value) {
  const float magnitude = std::abs(RoundToFloat8(value));
  const uint32_t bits =
      magnitude < kLeastNormalFloat8
          ? static_cast<uint32_t>(magnitude / kLeastFloat8)
          : (std::bit_cast<uint32_t>(magnitude) >> 20) - kFloat8Rebias;
  return static_cast<uint8_t>(bits | (std::signbit(value) ? 0x80 : 0));
}

inline float Float8Value(uint8_t bits) {
  const uint32_t rest = bits & 0x7FU;
  const float magnitude =
      rest < 8 ? static_cast<float>(rest) * kLeastFloat8
               : std::bit_cast<float>((rest + kFloat8Rebias) << 20);
  return rest == bits ? magnitude : -magnitude;
}

// The distance between neighbouring values at this magnitude.
inline double Float8Step(double value) {
  return std::ldexp(
      1, std::ilogb(std::fmax(std::abs(value), kLeastNormalFloat8)) - 3);
}

}  // namespace quantd

#endif  // QUANTD_ENGINE_ENCODING_FLOAT8_H_
