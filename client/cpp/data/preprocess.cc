#include "client/cpp/data/preprocess.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_join.h"
#include "client/cpp/data/errors.h"
#include "client/cpp/data/text.h"

namespace quantd {
namespace {

bool IsChannelCount(int64_t extent) { return extent == 1 || extent == 3; }

bool IsFloat(v1::DataType type) {
  return type == v1::DATA_TYPE_FLOAT32 || type == v1::DATA_TYPE_FLOAT64 ||
         type == v1::DATA_TYPE_FLOAT16 || type == v1::DATA_TYPE_BFLOAT16;
}

absl::Status FillChannels(std::string_view flag, int channels, float absent,
                          std::vector<float>& values) {
  if (values.size() <= 1) {
    values = std::vector<float>(channels, values.empty() ? absent : values[0]);
  }
  if (std::ssize(values) != channels) {
    return BadInput(flag, " has ", values.size(),
                    " values, but the model takes ", channels,
                    channels == 1 ? " channel" : " channels");
  }
  if (!std::ranges::all_of(values, [](float v) { return std::isfinite(v); })) {
    return BadInput(flag, " must be finite");
  }
  return absl::OkStatus();
}

// Where a centred window starts. Halves round to even, as in torchvision.
int64_t CentredStart(int64_t extent, int64_t window) {
  return std::llrint((extent - window) / 2.0);
}

std::string SizeText(ImageSize size) {
  return absl::StrCat(size.height, "x", size.width);
}

}  // namespace

absl::StatusOr<Preprocessor> Preprocessor::Create(const ModelInput& input,
                                                  ImageOptions options) {
  const Dimensions shape = input.shape.value_or(Dimensions(4, kAnyExtent));
  absl::Status no_image = BadInput(
      "input ", Quoted(input.name), " takes ", input.ShapeText(),
      ", which is no image of 1 or 3 channels; give its samples as arrays");
  if (shape.size() != 3 && shape.size() != 4) return no_image;
  const auto axes = std::span(shape).last<3>();

  Preprocessor result;
  result.channels_last_ = !IsChannelCount(axes[0]) && IsChannelCount(axes[2]);
  const int64_t channels = axes[result.channels_last_ ? 2 : 0];
  if (channels != kAnyExtent) {
    if (!IsChannelCount(channels)) return no_image;
    result.channels_ = static_cast<int>(channels);
  }
  const ImageSize size = result.channels_last_ ? ImageSize{axes[0], axes[1]}
                                               : ImageSize{axes[1], axes[2]};
  if (size.height > 0 && size.width > 0 && !options.resize && !options.crop) {
    (options.resize_shorter_side ? options.crop : options.resize) = size;
  }
  result.options_ = std::move(options);
  RETURN_IF_ERROR(result.ChooseScaling(input));
  return result;
}

absl::Status Preprocessor::ChooseScaling(const ModelInput& input) {
  as_bytes_ = !IsFloat(input.type);
  if (as_bytes_ && (!options_.mean.empty() || !options_.deviation.empty() ||
                    options_.pixel_max)) {
    return BadInput("input ", Quoted(input.name), " takes integer pixels, so ",
                    "--mean, --std and --pixel-max do not apply");
  }
  RETURN_IF_ERROR(FillChannels("--mean", channels_, 0, options_.mean));
  RETURN_IF_ERROR(FillChannels("--std", channels_, 1, options_.deviation));
  if (std::ranges::min(options_.deviation) <= 0) {
    return BadInput("--std must be above 0");
  }
  // Pixels from 0 to 1 have neither a mean nor a deviation above 1.
  const float largest = std::max(std::ranges::max(options_.mean),
                                 std::ranges::max(options_.deviation));
  if (!options_.pixel_max) options_.pixel_max = largest > 1 ? 255 : 1;
  return absl::OkStatus();
}

absl::StatusOr<Image> Preprocessor::ResizeAsAsked(Image image) const {
  ImageSize size = options_.resize.value_or(image.size);
  if (const auto side = options_.resize_shorter_side) {
    const int64_t shorter = std::min(size.height, size.width);
    size = {size.height * *side / shorter, size.width * *side / shorter};
  }
  if (size == image.size) return image;
  return Resize(image, size);
}

uint8_t Preprocessor::Level(const uint8_t* rgb, int channel) const {
  if (channels_ == Image::kChannels) {
    return rgb[options_.bgr ? 2 - channel : channel];
  }
  // The luma of ITU-R BT.601.
  return ((299 * rgb[0]) + (587 * rgb[1]) + (114 * rgb[2]) + 500) / 1000;
}

absl::StatusOr<SpooledArray> Preprocessor::Append(Image image,
                                                  File& spool) const {
  ASSIGN_OR_RETURN(image, ResizeAsAsked(std::move(image)));
  const auto [height, width] = options_.crop.value_or(image.size);
  if (height > image.size.height || width > image.size.width) {
    return BadInput("an image of ", SizeText(image.size),
                    " is too small to crop to ", SizeText({height, width}),
                    "; enlarge it with --resize");
  }
  const int64_t top = CentredStart(image.size.height, height);
  const int64_t left = CentredStart(image.size.width, width);
  const float levels_per_unit = 255 / *options_.pixel_max;

  SpooledArray sample{as_bytes_ ? v1::DATA_TYPE_UINT8 : v1::DATA_TYPE_FLOAT32,
                      channels_last_ ? Dimensions{height, width, channels_}
                                     : Dimensions{channels_, height, width},
                      spool.size()};
  const int planes = channels_last_ ? 1 : channels_;
  const int channels_per_plane = channels_ / planes;
  std::string bytes;
  for (int plane = 0; plane < planes; ++plane) {
    for (int64_t row = top; row < top + height; ++row) {
      for (int64_t column = left; column < left + width; ++column) {
        for (int c = plane; c < plane + channels_per_plane; ++c) {
          const uint8_t level = Level(image.At(row, column), c);
          if (as_bytes_) {
            bytes.push_back(static_cast<char>(level));
            continue;
          }
          const float value = ((level / levels_per_unit) - options_.mean[c]) /
                              options_.deviation[c];
          bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
        }
      }
      if (bytes.size() >= kChunkBytes) {
        RETURN_IF_ERROR(spool.Append(std::exchange(bytes, {})));
      }
    }
  }
  RETURN_IF_ERROR(spool.Append(bytes));
  sample.bytes = spool.size() - sample.offset;
  return sample;
}

std::string Preprocessor::Describe() const {
  std::string text;
  if (options_.resize_shorter_side) {
    absl::StrAppend(&text, "shorter side to ", *options_.resize_shorter_side,
                    ", ");
  }
  if (options_.resize) {
    absl::StrAppend(&text, "resized to ", SizeText(*options_.resize), ", ");
  }
  if (options_.crop) {
    absl::StrAppend(&text, "cropped to ", SizeText(*options_.crop), ", ");
  }
  const char* colours = options_.bgr ? "BGR" : "RGB";
  absl::StrAppend(&text, channels_ == 1 ? "grey" : colours, ", channels ",
                  channels_last_ ? "last" : "first", ", from 0 to ",
                  as_bytes_ ? 255 : *options_.pixel_max);
  if (!as_bytes_) {
    absl::StrAppend(&text, ", minus ", absl::StrJoin(options_.mean, ","),
                    ", divided by ", absl::StrJoin(options_.deviation, ","));
  }
  return text;
}

}  // namespace quantd
