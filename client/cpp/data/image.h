#ifndef QUANTD_CLIENT_CPP_DATA_IMAGE_H_
#define QUANTD_CLIENT_CPP_DATA_IMAGE_H_

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace quantd {

struct ImageSize {
  int64_t height = 0;
  int64_t width = 0;

  bool operator==(const ImageSize&) const = default;
};

// 8-bit RGB, row by row.
struct Image {
  static constexpr int kChannels = 3;

  ImageSize size;
  std::vector<uint8_t> pixels;

  const uint8_t* At(int64_t row, int64_t column) const {
    return &pixels[((row * size.width) + column) * kChannels];
  }
};

// Refuses a size over kMaxImagePixels.
absl::Status CheckImageSize(ImageSize size);

// Decodes a JPEG or a PNG, whatever the file was called, and turns it upright
// by its EXIF orientation. Alpha is dropped; colour profiles are not applied.
absl::StatusOr<Image> DecodeImage(std::string_view bytes);

// Bilinear, with the filter widened when shrinking, as Pillow does it.
absl::StatusOr<Image> Resize(const Image& image, ImageSize size);

}  // namespace quantd

#endif  // QUANTD_CLIENT_CPP_DATA_IMAGE_H_
