// libjpeg and libpng report errors by longjmp. So the functions that call
// setjmp keep everything that has a destructor in their callers.

// clang-format off: each of these needs the one before it.
#include <cstdio>
#include <jpeglib.h>
#include <jerror.h>
// clang-format on
#include <png.h>

#include <csetjmp>
#include <cstring>
#include <string>
#include <utility>

#include "absl/log/check.h"
#include "absl/status/status_macros.h"
#include "absl/strings/strip.h"
#include "client/cpp/data/errors.h"
#include "client/cpp/data/image.h"
#include "common/limits.h"

namespace quantd {
namespace {

using std::string_view_literals::operator""sv;

struct Decoding {
  std::string_view unread;
  Image image;
  std::string exif;
  absl::Status status;
  std::vector<uint8_t> cmyk_row;
  std::jmp_buf on_jpeg_error;

  // Memory is taken as rows arrive, not on the word of a header.
  uint8_t* Row(int64_t row) {
    const size_t stride = image.size.width * Image::kChannels;
    if (image.pixels.size() <= row * stride) {
      image.pixels.resize((row + 1) * stride);
    }
    return &image.pixels[row * stride];
  }
};

[[noreturn]] void FailJpeg(j_common_ptr jpeg) {
  char message[JMSG_LENGTH_MAX];
  jpeg->err->format_message(jpeg, message);
  auto& decoding = *static_cast<Decoding*>(jpeg->client_data);
  decoding.status = BadInput("a truncated or damaged JPEG (", message, ")");
  std::longjmp(decoding.on_jpeg_error, 1);
}

// Cameras write much that draws a warning. Only missing pixels matter.
void OnJpegWarning(j_common_ptr jpeg, int /*level*/) {
  const int code = jpeg->err->msg_code;
  if (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER) FailJpeg(jpeg);
}

void ReadJpeg(jpeg_decompress_struct& jpeg, Decoding& decoding) {
  if (setjmp(decoding.on_jpeg_error) != 0) return;
  jpeg_create_decompress(&jpeg);
  jpeg_mem_src(&jpeg, reinterpret_cast<const uint8_t*>(decoding.unread.data()),
               decoding.unread.size());
  jpeg_save_markers(&jpeg, JPEG_APP0 + 1, 0xffff);
  jpeg_read_header(&jpeg, TRUE);
  for (auto* marker = jpeg.marker_list; marker; marker = marker->next) {
    std::string_view data(reinterpret_cast<const char*>(marker->data),
                          marker->data_length);
    if (absl::ConsumePrefix(&data, "Exif\0\0"sv)) decoding.exif = data;
  }
  decoding.image.size = {jpeg.image_height, jpeg.image_width};
  decoding.status = CheckImageSize(decoding.image.size);
  if (!decoding.status.ok()) return;

  const bool cmyk = jpeg.out_color_space == JCS_CMYK;
  if (!cmyk) jpeg.out_color_space = JCS_RGB;
  jpeg_start_decompress(&jpeg);
  decoding.cmyk_row.resize(cmyk ? jpeg.output_width * 4 : 0);
  while (jpeg.output_scanline < jpeg.output_height) {
    uint8_t* rgb = decoding.Row(jpeg.output_scanline);
    uint8_t* target = cmyk ? decoding.cmyk_row.data() : rgb;
    jpeg_read_scanlines(&jpeg, &target, 1);
    // Inks are stored inverted, after Adobe: 255 is none.
    for (size_t at = 0; at < decoding.cmyk_row.size(); at += 4) {
      for (int ink = 0; ink < Image::kChannels; ++ink) {
        *rgb++ = ((target[at + ink] * target[at + 3]) + 127) / 255;
      }
    }
  }
}

void DecodeJpeg(Decoding& decoding) {
  jpeg_error_mgr errors{};
  jpeg_decompress_struct jpeg{.err = jpeg_std_error(&errors),
                              .client_data = &decoding};
  errors.error_exit = FailJpeg;
  errors.emit_message = OnJpegWarning;
  ReadJpeg(jpeg, decoding);
  jpeg_destroy_decompress(&jpeg);
}

[[noreturn]] void FailPng(png_structp png, const char* message) {
  static_cast<Decoding*>(png_get_error_ptr(png))->status =
      BadInput("a truncated or damaged PNG (", message, ")");
  png_longjmp(png, 1);
}

void FeedPng(png_structp png, png_bytep target, size_t length) {
  std::string_view& unread =
      static_cast<Decoding*>(png_get_io_ptr(png))->unread;
  if (length > unread.size()) png_error(png, "the file ends early");
  std::memcpy(target, unread.data(), length);
  unread.remove_prefix(length);
}

void ReadPng(png_structp png, png_infop info, Decoding& decoding) {
  if (setjmp(png_jmpbuf(png)) != 0) return;
  png_set_read_fn(png, &decoding, FeedPng);
  png_read_info(png, info);
  png_uint_32 exif_bytes = 0;
  png_bytep exif = nullptr;
  if (png_get_eXIf_1(png, info, &exif_bytes, &exif) != 0) {
    decoding.exif.assign(reinterpret_cast<const char*>(exif), exif_bytes);
  }
  decoding.image.size = {png_get_image_height(png, info),
                         png_get_image_width(png, info)};
  decoding.status = CheckImageSize(decoding.image.size);
  if (!decoding.status.ok()) return;

  png_set_expand(png);
  png_set_scale_16(png);
  png_set_strip_alpha(png);
  png_set_gray_to_rgb(png);
  const int passes = png_set_interlace_handling(png);
  png_read_update_info(png, info);
  for (int pass = 0; pass < passes; ++pass) {
    for (int64_t row = 0; row < decoding.image.size.height; ++row) {
      png_read_row(png, decoding.Row(row), nullptr);
    }
  }
}

void DecodePng(Decoding& decoding) {
  png_structp png =
      png_create_read_struct(PNG_LIBPNG_VER_STRING, &decoding, FailPng,
                             [](png_structp, const char* /*warning*/) {});
  png_infop info = png_create_info_struct(png);
  CHECK(info != nullptr);
  ReadPng(png, info, decoding);
  png_destroy_read_struct(&png, &info, nullptr);
}

// The orientation tag of a TIFF block, or 0. Reads past the end give zeros.
uint32_t ExifOrientation(std::string_view tiff) {
  constexpr uint32_t kOrientationTag = 0x112;
  constexpr size_t kEntryBytes = 12;
  const bool little_endian = tiff.starts_with("II");
  const auto read = [&](size_t at, size_t bytes) {
    uint32_t value = 0;
    for (size_t i = 0; i < bytes && at + bytes <= tiff.size(); ++i) {
      value =
          (value << 8) |
          static_cast<uint8_t>(tiff[at + (little_endian ? bytes - 1 - i : i)]);
    }
    return value;
  };
  const size_t directory = read(4, 4);
  for (size_t index = 0; index < read(directory, 2); ++index) {
    const size_t entry = directory + 2 + (index * kEntryBytes);
    if (read(entry, 2) == kOrientationTag) return read(entry + 8, 2);
  }
  return 0;
}

Image TurnUpright(Image stored, uint32_t orientation) {
  if (orientation < 2 || orientation > 8) return stored;
  const bool transposed = orientation >= 5;
  const bool bottom_first = orientation == 3 || orientation == 4 ||
                            orientation == 6 || orientation == 7;
  const bool right_first =
      orientation == 2 || orientation == 3 || orientation >= 7;
  const auto [height, width] = stored.size;
  Image upright{transposed ? ImageSize{width, height} : stored.size};
  upright.pixels.reserve(stored.pixels.size());
  for (int64_t y = 0; y < upright.size.height; ++y) {
    for (int64_t x = 0; x < upright.size.width; ++x) {
      const int64_t row = transposed ? x : y;
      const int64_t column = transposed ? y : x;
      const uint8_t* pixel =
          stored.At(bottom_first ? height - 1 - row : row,
                    right_first ? width - 1 - column : column);
      upright.pixels.insert(upright.pixels.end(), pixel,
                            pixel + Image::kChannels);
    }
  }
  return upright;
}

}  // namespace

absl::Status CheckImageSize(ImageSize size) {
  if (size.height <= kMaxImagePixels / size.width) return absl::OkStatus();
  return BadInput("an image of ", size.height, "x", size.width,
                  " is over the limit of ", kMaxImagePixels, " pixels");
}

absl::StatusOr<Image> DecodeImage(std::string_view bytes) {
  Decoding decoding{.unread = bytes};
  if (bytes.starts_with("\xff\xd8")) {
    DecodeJpeg(decoding);
  } else if (bytes.starts_with("\x89PNG")) {
    DecodePng(decoding);
  } else {
    return BadInput("neither a JPEG nor a PNG image");
  }
  RETURN_IF_ERROR(decoding.status);
  return TurnUpright(std::move(decoding.image), ExifOrientation(decoding.exif));
}

}  // namespace quantd
