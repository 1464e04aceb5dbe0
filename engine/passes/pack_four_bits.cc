// Stores int8 weights that fit int4 two to a byte, with a Cast back to int8
// where they are used. Runtimes fold the Cast at load time, so the weights keep
// their integer kernels.
#include <algorithm>
#include <string>

#include "absl/strings/str_cat.h"
#include "engine/passes/passes.h"

namespace quantd {
namespace {

constexpr auto kInt4 = static_cast<DType>(22);
// Below this the Cast takes more bytes than it saves.
constexpr int64_t kMinElements = 256;

Tensor Packed(const Tensor& weights) {
  std::string bytes((weights.size() + 1) / 2, '\0');
  size_t index = 0;
  for (const uint8_t value : weights.values<uint8_t>()) {
    bytes[index / 2] = static_cast<char>(bytes[index / 2] |
                                         ((value & 0xF) << (4 * (index % 2))));
    ++index;
  }
  return {kInt4, weights.shape(), SharedBytes(std::move(bytes))};
}

}  // namespace

void PackFourBits(Editor& editor) {
  absl::flat_hash_map<std::string, std::string> packed;
  editor.ForEach([&](const Node& node) {
    const int position = node.Is("MatMulInteger") ? 1 : 0;
    const std::string& name = node.Input(position);
    const Tensor* weights = editor.Constant(name, DType::kInt8);
    if (!weights || weights->size() < kMinElements ||
        std::ranges::any_of(weights->values<int8_t>(), [](int8_t value) {
          return value < -8 || value > 7;
        })) {
      return;
    }
    std::string& value = packed[name];
    if (value.empty()) {
      value =
          editor.AddConstant(absl::StrCat(name, "_packed"), Packed(*weights));
    }
    if (node.Is("Cast")) return editor.SetInput(node, position, value);
    const Node& cast = editor.InsertBefore(
        node, {"Cast",
               {value},
               {editor.NewName(absl::StrCat(name, "_unpacked"))},
               {{"to", static_cast<int64_t>(DType::kInt8)}}});
    editor.SetInput(node, position, cast.outputs[0]);
  });
}

}  // namespace quantd
