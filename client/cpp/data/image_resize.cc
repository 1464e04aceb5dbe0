#include <algorithm>
#include <cmath>
#include <vector>

#include "absl/status/status_macros.h"
#include "client/cpp/data/image.h"

namespace quantd {
namespace {

// Weights are fixed-point numbers, so that every CPU gives the same pixels.
constexpr int kFractionBits = 22;

// The source positions that make up one target position.
struct Taps {
  int64_t first = 0;
  std::vector<int32_t> weights;
};

// A triangle around the target's centre, as wide as the larger of the two
// grids' steps, cut off at the image's edges.
Taps TapsFor(int64_t position, int64_t from, int64_t to) {
  const double scale = static_cast<double>(from) / to;
  const double radius = std::max(scale, 1.0);
  const double centre = (position + 0.5) * scale;
  Taps taps{.first = std::max<int64_t>(std::llround(centre - radius), 0)};
  const int64_t end = std::min<int64_t>(std::llround(centre + radius), from);
  const auto height = [&](int64_t at) {
    return std::max(1 - (std::abs(at + 0.5 - centre) / radius), 0.0);
  };
  double total = 0;
  for (int64_t at = taps.first; at < end; ++at) total += height(at);
  for (int64_t at = taps.first; at < end; ++at) {
    taps.weights.push_back(
        std::lround(std::ldexp(height(at) / total, kFractionBits)));
  }
  return taps;
}

// Resamples the middle axis of an array of shape [outer, from, inner].
std::vector<uint8_t> ResampleAxis(const std::vector<uint8_t>& source,
                                  int64_t outer, int64_t from, int64_t to,
                                  int64_t inner) {
  std::vector<uint8_t> target(outer * to * inner);
  for (int64_t position = 0; position < to; ++position) {
    const Taps taps = TapsFor(position, from, to);
    for (int64_t line = 0; line < outer; ++line) {
      for (int64_t lane = 0; lane < inner; ++lane) {
        int64_t at = (((line * from) + taps.first) * inner) + lane;
        int64_t sum = 1 << (kFractionBits - 1);
        for (const int64_t weight : taps.weights) {
          sum += weight * source[at];
          at += inner;
        }
        target[(((line * to) + position) * inner) + lane] =
            std::min<int64_t>(sum >> kFractionBits, 255);
      }
    }
  }
  return target;
}

}  // namespace

absl::StatusOr<Image> Resize(const Image& image, ImageSize size) {
  const auto [height, width] = image.size;
  RETURN_IF_ERROR(CheckImageSize({std::max(height, size.height), size.width}));
  const std::vector<uint8_t> narrowed =
      ResampleAxis(image.pixels, height, width, size.width, Image::kChannels);
  return Image{size, ResampleAxis(narrowed, 1, height, size.height,
                                  size.width * Image::kChannels)};
}

}  // namespace quantd
