#include "engine/language/delivery.h"

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "engine/language/write_blocks.h"
#include "engine/onnx/export.h"

namespace quantd {
namespace {

// Empty if the weights stay inside.
std::string SideFileOf(const Layout& layout, size_t place, const Model& model) {
  const std::vector<std::string>& own = layout.parts[place].file.side_files;
  if (own.empty() && ConstantBytes(model) <= kMaxInlineWeightBytes) return "";
  const auto is_taken = [&](const std::string& path) {
    return std::ranges::any_of(layout.parts, [&](const Part& part) {
      return &part != &layout.parts[place] &&
             std::ranges::count(part.file.side_files, path) > 0;
    });
  };
  if (own.size() == 1 && !is_taken(own[0])) return own[0];
  // It begins with the model's own name, so no other new file has it.
  std::string path = layout.parts[place].name() + "_data";
  while (is_taken(path)) path += "_";
  return path;
}

}  // namespace

uint64_t DeliveredParts::Bytes() const {
  uint64_t bytes = 0;
  for (const DeliveredPart& part : parts) bytes += part.files.TotalBytes();
  return bytes;
}

absl::StatusOr<DeliveredParts> Deliver(const Layout& layout,
                                       std::span<const WeightMatrix> matrices,
                                       const Fitted& fitted, bool halve,
                                       const Scratch& scratch) {
  DeliveredParts delivered;
  for (size_t place = 0; place < layout.parts.size(); ++place) {
    auto& [files, model] = delivered.parts.emplace_back();
    model = WithBlocks(layout, place, matrices, fitted, halve);
    const std::string location = SideFileOf(layout, place, model);
    if (location.empty()) {
      ASSIGN_OR_RETURN(files, ExportModel(model));
    } else {
      ASSIGN_OR_RETURN(const ExportedApart apart, ExportApart(model, location));
      files.onnx = apart.onnx;
      ASSIGN_OR_RETURN(
          files.external_data[location],
          scratch.Store(absl::StrCat("data-", place), apart.side_file));
    }
    ASSIGN_OR_RETURN(files.onnx, scratch.Store(absl::StrCat("model-", place),
                                               std::span(&files.onnx, 1)));
    model.constants.clear();
  }
  return delivered;
}

absl::StatusOr<uint64_t> DeliveredBytes(const Layout& layout,
                                        std::span<const WeightMatrix> matrices,
                                        const Formats& formats,
                                        std::span<const Tensor> factors,
                                        bool halve) {
  // The stand-ins are slices of the float weights, which are larger.
  Fitted fitted(formats.size());
  for (size_t i = 0; i < formats.size(); ++i) {
    if (!formats[i]) continue;
    const WeightMatrix& matrix = matrices[i];
    const auto any = [&](DType type, const Shape& shape) {
      const size_t size = ElementCount(shape) * BitWidth(type) / 8;
      const SharedBytes& bytes = matrix.stored.shared_bytes();
      return Tensor(type, shape,
                    size <= bytes.size() ? bytes.Slice(0, size)
                                         : SharedBytes(std::string(size, 0)));
    };
    const BlockFormat format = *formats[i];
    fitted[i] = {format,
                 any(DType::kUint8,
                     format.ShapeOfCodes(matrix.outputs(), matrix.inputs())),
                 any(DType::kFloat16,
                     format.ShapeOfScales(matrix.outputs(), matrix.inputs())),
                 any(DType::kUint8, format.ShapeOfZeroPoints(matrix.outputs(),
                                                             matrix.inputs())),
                 factors[i]};
  }
  uint64_t bytes = 0;
  for (size_t place = 0; place < layout.parts.size(); ++place) {
    const Model model = WithBlocks(layout, place, matrices, fitted, halve);
    // Inside the model, a weight takes less than its reference to a side file.
    ASSIGN_OR_RETURN(const ExportedApart apart,
                     ExportApart(model, SideFileOf(layout, place, model)));
    bytes += apart.onnx.size();
    for (const SharedBytes& piece : apart.side_file) bytes += piece.size();
  }
  return bytes;
}

}  // namespace quantd
