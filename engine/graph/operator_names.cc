#include "engine/graph/operator_names.h"

#include <algorithm>
#include <array>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"

namespace quantd {
namespace {

// TVM's names, where they differ by more than case and underscores.
constexpr auto kAliases =
    std::to_array<std::pair<std::string_view, std::string_view>>({
        {"adaptive_avg_pool2d", "GlobalAveragePool"},
        {"avg_pool1d", "AveragePool"},
        {"avg_pool2d", "AveragePool"},
        {"batch_flatten", "Flatten"},
        {"batch_matmul", "MatMul"},
        {"batch_norm", "BatchNormalization"},
        {"bias_add", "Add"},
        {"concatenate", "Concat"},
        {"conv1d", "Conv"},
        {"conv2d", "Conv"},
        {"conv2d_transpose", "ConvTranspose"},
        {"conv3d", "Conv"},
        {"dense", "Gemm"},
        {"dense", "MatMul"},
        {"divide", "Div"},
        {"expand_dims", "Unsqueeze"},
        {"global_avg_pool2d", "GlobalAveragePool"},
        {"image.resize2d", "Resize"},
        {"layer_norm", "LayerNormalization"},
        {"max_pool1d", "MaxPool"},
        {"max_pool2d", "MaxPool"},
        {"multiply", "Mul"},
        {"strided_slice", "Slice"},
        {"subtract", "Sub"},
        {"take", "Gather"},
    });

}  // namespace

bool NamesOperator(std::string_view name, const Node& node) {
  const std::string lower = absl::AsciiStrToLower(name);
  const std::string_view word = absl::StripPrefix(lower, "nn.");
  return absl::EqualsIgnoreCase(word, node.op) ||
         absl::EqualsIgnoreCase(absl::StrReplaceAll(word, {{"_", ""}}),
                                node.op) ||
         std::ranges::any_of(kAliases, [&](const auto& alias) {
           return alias.first == word && node.Is(alias.second);
         });
}

}  // namespace quantd
