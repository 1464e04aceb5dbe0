#include "engine/language/feed.h"

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "engine/base/invalid.h"
#include "engine/graph/tensor_cast.h"
#include "engine/onnx/ports.h"

namespace quantd {
namespace {

Tensor Filled(int64_t rows, int64_t count, int64_t value) {
  return RepeatedRow(rows, std::vector<int64_t>(count, value));
}

}  // namespace

Tensor RepeatedRow(int64_t count, std::span<const int64_t> values) {
  Tensor rows = Tensor::Allocate(DType::kInt64, {count, std::ssize(values)});
  for (auto to = rows.mutable_values<int64_t>().begin(); count > 0; --count) {
    to = std::ranges::copy(values, to).out;
  }
  return rows;
}

Feed::Feed(const Layout& layout, std::span<const Value> encoder_inputs,
           const Outputs& encoded)
    : layout_(&layout), encoded_(encoded) {
  if (const auto mask = layout.EncoderInput(InputRole::kMask)) {
    encoder_mask_ = encoder_inputs[*mask].tensor;
  }
}

absl::StatusOr<std::vector<Value>> Feed::InputsOf(const Part& decoder,
                                                  const Tensor& tokens) const {
  std::vector<Value> inputs;
  for (const Port& input : decoder.inputs()) {
    if (const auto place = layout_->EncoderOutputFor(input)) {
      const bool is_known = !encoded_.empty() && !encoded_[*place].empty();
      inputs.push_back({is_known ? encoded_[*place][0] : Tensor()});
      continue;
    }
    const std::optional<Tensor> made =
        Cast(Make(input, tokens), input.type.element);
    if (!made) {
      return Invalid(decoder.name(), ": cannot make the input '", input.name,
                     "' as ", DTypeName(input.type.element));
    }
    inputs.push_back({*made});
  }
  return inputs;
}

void Feed::Advance(const Part& decoder, const Outputs& outputs, int64_t count) {
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::string key = CacheKey(decoder.outputs()[i].name);
    // After the first step, a merged decoder gives the encoder's caches empty.
    if (!key.empty() && outputs[i].size() == 1 && outputs[i][0].size() > 0) {
      caches_[key] = outputs[i][0];
    }
  }
  length_ += count;
}

uint64_t Feed::CacheBytes() const {
  uint64_t bytes = 0;
  for (const auto& [key, cache] : caches_) bytes += cache.bytes().size();
  return bytes;
}

Tensor Feed::Make(const Port& input, const Tensor& tokens) const {
  const int64_t rows = tokens.shape()[0];
  const int64_t count = tokens.shape()[1];
  switch (RoleOf(input)) {
    case InputRole::kMask:
      return Filled(rows, length_ + count, 1);
    case InputRole::kZeros:
      return Filled(rows, count, 0);
    case InputRole::kPositions: {
      std::vector<int64_t> positions(count);
      std::iota(positions.begin(), positions.end(), length_);
      return input.name == "cache_position" ? Tensor::Vector(positions)
                                            : RepeatedRow(rows, positions);
    }
    case InputRole::kHasCache:
      return {DType::kBool, input.type.shape == Shape() ? Shape() : Shape{1},
              SharedBytes(std::string(1, length_ > 0 ? 1 : 0))};
    case InputRole::kEncoderMask:
      return encoder_mask_;
    case InputRole::kCache: {
      const auto cache = caches_.find(CacheKey(input.name));
      return cache == caches_.end() ? EmptyCache(input, rows) : cache->second;
    }
    default:
      return tokens;
  }
}

// The first open axis counts the rows, and another the positions. A recurrent
// state has no such axis, and starts from zeros.
Tensor Feed::EmptyCache(const Port& input, int64_t rows) const {
  Shape shape = *input.type.shape;
  const std::vector<std::string> axes = *AxesOf(input);
  bool has_rows = false;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] >= 0) continue;
    if (axis + 1 == shape.size()) {
      shape[axis] = layout_->settings.head_size;
    } else if (!has_rows && axis < 2 && !absl::StrContains(axes[axis], "seq")) {
      shape[axis] = rows;
      has_rows = true;
    } else {
      shape[axis] = 0;
    }
  }
  const uint64_t bytes = ElementCount(shape) * BitWidth(input.type.element) / 8;
  return {input.type.element, shape, SharedBytes(std::string(bytes, '\0'))};
}

}  // namespace quantd
