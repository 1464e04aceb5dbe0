#ifndef QUANTD_CLIENT_CPP_DATA_PREPROCESS_H_
#define QUANTD_CLIENT_CPP_DATA_PREPROCESS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cpp/data/array.h"
#include "client/cpp/data/image.h"
#include "client/cpp/data/onnx_reader.h"

namespace quantd {

// How images become tensors. docs/reference/data.md gives the defaults.
struct ImageOptions {
  std::optional<int64_t> resize_shorter_side;
  std::optional<ImageSize> resize;
  std::optional<ImageSize> crop;
  // One value, or one for each channel in the model's order.
  std::vector<float> mean;
  std::vector<float> deviation;
  // What white is before the mean is subtracted.
  std::optional<float> pixel_max;
  bool bgr = false;

  bool operator==(const ImageOptions&) const = default;
};

// Turns images into samples for one input of a model.
class Preprocessor {
 public:
  static absl::StatusOr<Preprocessor> Create(const ModelInput& input,
                                             ImageOptions options);

  // Appends one sample to the spool, with no padding before it. Its shape has
  // no batch axis.
  absl::StatusOr<SpooledArray> Append(Image image, File& spool) const;

  // What happens to each image, for the user to check.
  std::string Describe() const;

 private:
  Preprocessor() = default;

  absl::Status ChooseScaling(const ModelInput& input);
  absl::StatusOr<Image> ResizeAsAsked(Image image) const;
  uint8_t Level(const uint8_t* rgb, int channel) const;

  ImageOptions options_;  // With the defaults filled in.
  int channels_ = Image::kChannels;
  bool channels_last_ = false;
  bool as_bytes_ = false;
};

}  // namespace quantd

#endif  // QUANTD_CLIENT_CPP_DATA_PREPROCESS_H_
