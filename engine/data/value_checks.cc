#include "engine/data/value_checks.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <string_view>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/match.h"
#include "engine/base/invalid.h"
#include "engine/graph/operators.h"
#include "engine/graph/tensor_cast.h"
#include "engine/runtime/scans.h"

namespace quantd {
namespace {

constexpr auto kCarriesMask = std::to_array<std::string_view>(
    {"Add", "Cast", "Clip", "Concat", "Div", "Identity", "Max", "Min", "Mul",
     "Pad", "Sum", "Tile", "Trilu", "Where"});
// These read it without passing an infinity on.
constexpr auto kEndsMask =
    std::to_array<std::string_view>({"Equal", "Greater", "IsInf", "Less",
                                     "LogSoftmax", "Shape", "Size", "Softmax"});

bool IsMask(const GraphIndex& index, const std::string& input) {
  std::vector<std::string> pending = {input};
  absl::flat_hash_set<const Node*> seen;
  while (!pending.empty()) {
    const std::string value = std::move(pending.back());
    pending.pop_back();
    for (const Node* reader : index.Consumers(value)) {
      const auto is_in = [&](const auto& ops) {
        return std::ranges::count(ops, reader->op) > 0;
      };
      // A fused attention operator takes its mask after the three projections.
      const bool is_attention =
          absl::StrContains(reader->op, "Attention") &&
          std::find(reader->inputs.begin(), reader->inputs.end(), value) -
                  reader->inputs.begin() >=
              3;
      if (is_in(kEndsMask) || is_attention || !seen.insert(reader).second) {
        continue;
      }
      if (!is_in(kCarriesMask) && !Has(*reader, Trait::kMovesElements)) {
        return false;
      }
      pending.insert(pending.end(), reader->outputs.begin(),
                     reader->outputs.end());
    }
    if (index.IsOutput(value)) return false;
  }
  return true;
}

template <typename T>
absl::Status CheckValues(std::span<const T> values, std::string_view name,
                         bool is_mask) {
  const auto bad = std::ranges::find_if(values, [&](T value) {
    return !std::isfinite(value) && !(is_mask && value < 0);
  });
  if (bad == values.end()) return absl::OkStatus();
  return Invalid("input '", name, "' holds ",
                 std::isnan(*bad) ? "NaN" : "an infinity", " at element ",
                 bad - values.begin(), "; every value must be finite");
}

}  // namespace

FiniteCheck::FiniteCheck(const GraphIndex& index) {
  for (const Port& input : index.model().graph.inputs) {
    inputs_.push_back(
        {input.name, IsFloat(input.type.element) && IsMask(index, input.name)});
  }
}

absl::Status FiniteCheck::operator()(const Sample& sample) const {
  absl::Status status;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const Tensor& tensor = sample.inputs[i].tensor;
    const auto& [name, is_mask] = inputs_[i];
    if (tensor.type() == DType::kFloat64) {
      status.Update(CheckValues(tensor.values<double>(), name, is_mask));
    } else if (IsFloat(tensor.type())) {
      status.Update(CheckValues(Cast(tensor, DType::kFloat32)->values<float>(),
                                name, is_mask));
    }
  }
  return status;
}

std::vector<float> FiniteCheck::Peaks(const Sample& sample) const {
  std::vector<float> peaks(inputs_.size());
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const Tensor& tensor = sample.inputs[i].tensor;
    if (inputs_[i].is_mask || !IsFloat(tensor.type())) continue;
    const Extremes found =
        FindExtremes(Cast(tensor, DType::kFloat32)->values<float>());
    peaks[i] = std::max({0.0F, -found.low, found.high});
  }
  return peaks;
}

bool IsAllZero(const Sample& sample) {
  return std::ranges::all_of(sample.inputs, [](const Value& input) {
    const Tensor& tensor = input.tensor;
    if (!IsFloat(tensor.type())) {
      return tensor.bytes().find_first_not_of('\0') == std::string::npos;
    }
    return std::ranges::all_of(Cast(tensor, DType::kFloat32)->values<float>(),
                               [](float value) { return value == 0; });
  });
}

}  // namespace quantd
