// How the models of a folder work together to generate tokens.
#ifndef QUANTD_ENGINE_LANGUAGE_LAYOUT_H_
#define QUANTD_ENGINE_LANGUAGE_LAYOUT_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/language/settings.h"
#include "engine/onnx/folder.h"
#include "engine/onnx/source.h"

namespace quantd {

// One ONNX file, imported.
struct Part {
  const std::string& name() const { return file.model.name(); }
  const std::vector<Port>& inputs() const { return source.model.graph.inputs; }
  const std::vector<Port>& outputs() const {
    return source.model.graph.outputs;
  }

  FolderModel file;
  Source source;
};

absl::StatusOr<std::vector<Part>> LoadParts(const v1::Folder& folder,
                                            const BlobOpener& open_blob);

// What a decoder's input is for.
enum class InputRole {
  kUnknown,
  kTokens,
  kMask,
  kPositions,
  kHasCache,
  kCache,
  kEncoderStates,
  kEncoderMask,
  kZeros,
};
InputRole RoleOf(const Port& input);

// The same for an output that fills a cache and for the input that takes it
// back. Empty for other names.
std::string CacheKey(std::string_view name);

// The place of the output with the next token's scores.
std::optional<size_t> FindLogits(const Model& model);

// Whether the model predicts tokens, and keeps a cache between its runs.
bool IsCachingDecoder(const Model& model);

// One way to generate, by the places of its parts.
struct Route {
  size_t first;  // Takes the prompt.
  // Takes each later token, with the cache. Without it, `first` runs again on
  // all the tokens.
  std::optional<size_t> later;
};

struct Layout {
  // NotFound if no part is a decoder. Any other error says why the parts cannot
  // be run together.
  static absl::StatusOr<Layout> Of(std::vector<Part> parts, Settings settings);

  // The encoder's output that a decoder's input takes, if any.
  std::optional<size_t> EncoderOutputFor(const Port& input) const;
  // The place of the encoder's input that has this role.
  std::optional<size_t> EncoderInput(InputRole role) const;
  // Of all the parts' files.
  uint64_t Bytes() const;
  // Whether each run of it is costly, in time and in memory.
  bool IsLarge() const { return Bytes() > (uint64_t{2} << 30); }

  std::vector<Part> parts;
  Settings settings;
  std::optional<size_t> encoder;
  std::vector<Route> routes;  // The usual one comes first.
};

}  // namespace quantd

#endif  // QUANTD_ENGINE_LANGUAGE_LAYOUT_H_
