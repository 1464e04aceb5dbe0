#include "client/cli/image_flags.h"

#include <string_view>

#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "client/cpp/data/errors.h"
#include "client/cpp/data/text.h"

namespace quantd {
namespace {

// N, or HEIGHTxWIDTH.
absl::StatusOr<ImageSize> ParseSize(std::string_view text) {
  const std::vector<std::string_view> parts =
      absl::StrSplit(text, absl::ByAnyChar("xX,"));
  ImageSize size;
  if (parts.size() > 2 || !absl::SimpleAtoi(parts.front(), &size.height) ||
      !absl::SimpleAtoi(parts.back(), &size.width) || size.height < 1 ||
      size.width < 1) {
    return BadInput("expected N or HEIGHTxWIDTH, but got ", Quoted(text));
  }
  RETURN_IF_ERROR(CheckImageSize(size));
  return size;
}

absl::StatusOr<std::vector<float>> ParseNumbers(std::string_view text) {
  std::vector<float> numbers;
  if (text.empty()) return numbers;
  for (const std::string_view part : absl::StrSplit(text, ',')) {
    if (!absl::SimpleAtof(part, &numbers.emplace_back())) {
      return BadInput("expected numbers with commas between, but got ",
                      Quoted(text));
    }
  }
  return numbers;
}

}  // namespace

absl::StatusOr<ImageOptions> ParseImageOptions(const ImageFlags& flags) {
  ImageOptions options{.bgr = flags.bgr};
  if (!flags.resize.empty()) {
    ASSIGN_OR_RETURN(const ImageSize size,
                     Within("--resize", ParseSize(flags.resize)));
    if (flags.resize.find_first_of("xX,") == std::string::npos) {
      options.resize_shorter_side = size.height;
    } else {
      options.resize = size;
    }
  }
  if (!flags.crop.empty()) {
    ASSIGN_OR_RETURN(options.crop, Within("--crop", ParseSize(flags.crop)));
  }
  ASSIGN_OR_RETURN(options.mean, Within("--mean", ParseNumbers(flags.mean)));
  ASSIGN_OR_RETURN(options.deviation,
                   Within("--std", ParseNumbers(flags.deviation)));
  if (flags.pixel_max == "1" || flags.pixel_max == "255") {
    options.pixel_max = std::stof(flags.pixel_max);
  } else if (!flags.pixel_max.empty()) {
    return BadInput("--pixel-max: expected 1 or 255, but got ",
                    Quoted(flags.pixel_max));
  }
  return options;
}

}  // namespace quantd
