#include "engine/runtime/slices.h"

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

namespace quantd {
namespace {

absl::StatusOr<int> CheckedAxis(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) {
    return absl::InvalidArgumentError(
        absl::StrCat("a tensor of rank ", rank, " has no axis ", axis));
  }
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

// The bytes of each run of `length` elements.
std::vector<std::string_view> Runs(const Tensor& tensor, int64_t length) {
  std::vector<size_t> sizes;
  if (tensor.type() == DType::kString) {
    int64_t index = 0;
    for (const std::string& text : tensor.Strings()) {
      if (index++ % length == 0) sizes.push_back(0);
      sizes.back() += sizeof(uint32_t) + text.size();
    }
  } else if (length > 0) {
    sizes.assign(tensor.size() / length, length * BitWidth(tensor.type()) / 8);
  }
  std::vector<std::string_view> runs;
  runs.reserve(sizes.size());
  size_t offset = 0;
  for (const size_t size : sizes) {
    runs.push_back(
        tensor.bytes().substr(std::exchange(offset, offset + size), size));
  }
  return runs;
}

absl::Status CheckWholeBytes(DType type) {
  return BitWidth(type) % 8 == 0
             ? absl::OkStatus()
             : absl::InvalidArgumentError(absl::StrCat(
                   "loops over ", DTypeName(type), " are not supported"));
}

}  // namespace

absl::StatusOr<std::vector<Tensor>> Unstack(const Tensor& tensor,
                                            int64_t axis) {
  RETURN_IF_ERROR(CheckWholeBytes(tensor.type()));
  ASSIGN_OR_RETURN(const int position, CheckedAxis(axis, tensor.rank()));
  const AxisView view(tensor.shape(), position);
  std::vector<std::string> parts(view.length);
  int64_t index = 0;
  for (const std::string_view run : Runs(tensor, view.inner)) {
    parts[index++ % view.length].append(run);
  }
  Shape shape = tensor.shape();
  shape.erase(shape.begin() + position);
  std::vector<Tensor> slices;
  slices.reserve(parts.size());
  for (std::string& part : parts) {
    slices.emplace_back(tensor.type(), shape, SharedBytes(std::move(part)));
  }
  return slices;
}

absl::StatusOr<Tensor> Stack(std::span<const Tensor> slices, int64_t axis) {
  RETURN_IF_ERROR(CheckWholeBytes(slices[0].type()));
  ASSIGN_OR_RETURN(const int position, CheckedAxis(axis, slices[0].rank() + 1));
  Shape shape = slices[0].shape();
  shape.push_back(std::ssize(slices));
  std::rotate(shape.begin() + position, shape.end() - 1, shape.end());
  std::vector<std::vector<std::string_view>> runs;
  for (const Tensor& slice : slices) {
    if (slice.shape() != slices[0].shape() ||
        slice.type() != slices[0].type()) {
      return absl::InvalidArgumentError(absl::StrCat(
          "iterations gave the shapes ", ShapeText(slices[0].shape()), " and ",
          ShapeText(slice.shape()), ", which cannot be stacked"));
    }
    runs.push_back(Runs(slice, AxisView(shape, position).inner));
  }
  std::string bytes;
  for (size_t run = 0; run < runs[0].size(); ++run) {
    for (const auto& slice : runs) bytes.append(slice[run]);
  }
  return Tensor(slices[0].type(), std::move(shape),
                SharedBytes(std::move(bytes)));
}

}  // namespace quantd
