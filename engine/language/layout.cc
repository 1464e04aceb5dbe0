#include "engine/language/layout.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "engine/base/invalid.h"
#include "engine/passes/passes.h"

namespace quantd {
namespace {

bool Takes(const Model& model, InputRole role) {
  return std::ranges::count(model.graph.inputs, role, RoleOf) > 0;
}

bool GivesCache(const Model& model) {
  return std::ranges::any_of(model.graph.outputs, [](const Port& output) {
    return !CacheKey(output.name).empty();
  });
}

bool PredictsTokens(const Model& model) {
  return Takes(model, InputRole::kTokens) && FindLogits(model);
}

bool TakesAnyLength(const Part& part) {
  const std::optional<Shape>& shape =
      std::ranges::find(part.inputs(), InputRole::kTokens, RoleOf)->type.shape;
  return !shape || (*shape)[1] < 0;
}

// Optimum's file for every step but the first.
bool IsForLaterSteps(const Part& part) {
  return absl::StrContains(part.name(), "with_past") &&
         Takes(part.source.model, InputRole::kCache) &&
         !Takes(part.source.model, InputRole::kHasCache);
}

bool IsDecoder(const Part& part, const Settings& settings) {
  const Model& model = part.source.model;
  return PredictsTokens(model) &&
         (TakesAnyLength(part) || IsForLaterSteps(part)) &&
         (GivesCache(model) || Takes(model, InputRole::kEncoderStates) ||
          settings.is_causal);
}

std::vector<Route> RoutesOf(std::span<const Part> parts,
                            std::span<const size_t> decoders) {
  std::vector<Route> routes;
  for (const size_t place : decoders) {
    const Model& model = parts[place].source.model;
    if (!IsForLaterSteps(parts[place])) {
      const bool caches = Takes(model, InputRole::kCache) && GivesCache(model);
      routes.push_back({place, caches ? std::optional(place) : std::nullopt});
    }
  }
  for (const size_t place : decoders) {
    if (!IsForLaterSteps(parts[place])) continue;
    const std::string first =
        absl::StrReplaceAll(parts[place].name(), {{"_with_past", ""}});
    const auto route = std::ranges::find(routes, first, [&](const Route& one) {
      return parts[one.first].name();
    });
    if (route != routes.end() && !route->later) {
      route->later = place;
    } else {
      routes.push_back({place, place});
    }
  }
  // A longer name is that of a variant, such as model_fp16.onnx.
  std::ranges::stable_sort(routes, {}, [&](const Route& route) {
    const Part& part = parts[route.first];
    return std::pair(!Takes(part.source.model, InputRole::kHasCache),
                     part.name().size());
  });
  return routes;
}

absl::Status CheckInputs(const Layout& layout, const Part& decoder) {
  for (const Port& input : decoder.inputs()) {
    const InputRole role = RoleOf(input);
    if (role == InputRole::kUnknown) {
      return Invalid(decoder.name(), " has an input '", input.name,
                     "' that quantd cannot make from tokens");
    }
    if (role == InputRole::kEncoderStates && !layout.EncoderOutputFor(input)) {
      return Invalid(decoder.name(), " reads '", input.name,
                     "', but the folder has no encoder");
    }
  }
  return absl::OkStatus();
}

bool ReadsEncoder(const Layout& layout, const Route& route) {
  return std::ranges::any_of(
      layout.parts[route.first].inputs(), [&](const Port& input) {
        return layout.EncoderOutputFor(input).has_value();
      });
}

}  // namespace

absl::StatusOr<std::vector<Part>> LoadParts(const v1::Folder& folder,
                                            const BlobOpener& open_blob) {
  ASSIGN_OR_RETURN(std::vector<FolderModel> files,
                   ListModels(folder, open_blob));
  std::vector<Part> parts;
  for (FolderModel& file : files) {
    ASSIGN_OR_RETURN(Source source, LoadSource(file.model, open_blob));
    parts.push_back({std::move(file), std::move(source)});
  }
  return parts;
}

InputRole RoleOf(const Port& input) {
  const std::string& name = input.name;
  const auto has_rank = [&](size_t rank) {
    return !input.type.shape || input.type.shape->size() == rank;
  };
  if (input.type.element == DType::kUnknown) return InputRole::kUnknown;
  if (has_rank(2)) {
    if (name == "input_ids") return InputRole::kTokens;
    if (name == "attention_mask") return InputRole::kMask;
    if (name == "position_ids") return InputRole::kPositions;
    if (name == "encoder_attention_mask") return InputRole::kEncoderMask;
    if (name == "token_type_ids") return InputRole::kZeros;
  }
  if (name == "cache_position" && has_rank(1)) return InputRole::kPositions;
  if (name == "use_cache_branch") return InputRole::kHasCache;
  if (name == "encoder_hidden_states") return InputRole::kEncoderStates;
  return !CacheKey(name).empty() && input.type.shape &&
                 input.type.shape->size() >= 3
             ? InputRole::kCache
             : InputRole::kUnknown;
}

std::string CacheKey(std::string_view name) {
  if (!absl::ConsumePrefix(&name, "past") &&
      !absl::ConsumePrefix(&name, "present")) {
    return "";
  }
  absl::ConsumePrefix(&name, "_key_values");
  return absl::StrCat("cache", name);
}

std::optional<size_t> FindLogits(const Model& model) {
  const std::vector<Port>& outputs = model.graph.outputs;
  const auto found = std::ranges::find(outputs, "logits", &Port::name);
  if (found == outputs.end() || !IsFloat(found->type.element) ||
      (found->type.shape && found->type.shape->size() != 3)) {
    return std::nullopt;
  }
  return found - outputs.begin();
}

bool IsCachingDecoder(const Model& model) {
  return PredictsTokens(model) && Takes(model, InputRole::kCache);
}

absl::StatusOr<Layout> Layout::Of(std::vector<Part> parts, Settings settings) {
  Layout layout{std::move(parts), std::move(settings)};
  std::vector<size_t> decoders;
  std::vector<size_t> others;
  for (size_t i = 0; i < layout.parts.size(); ++i) {
    (IsDecoder(layout.parts[i], layout.settings) ? decoders : others)
        .push_back(i);
  }
  if (decoders.empty()) return absl::NotFoundError("no model is a decoder");
  layout.routes = RoutesOf(layout.parts, decoders);
  if (!others.empty()) layout.encoder = others[0];
  if (others.size() > 1 ||
      (layout.encoder && !std::ranges::all_of(layout.routes, [&](auto route) {
         return ReadsEncoder(layout, route);
       }))) {
    return Invalid("it is not known how ", layout.parts[others.back()].name(),
                   " works with ", layout.parts[decoders[0]].name());
  }
  for (const size_t place : decoders) {
    RETURN_IF_ERROR(CheckInputs(layout, layout.parts[place]));
  }
  if (layout.encoder && !layout.settings.start_token) {
    return Invalid(
        "no readable config.json or genai_config.json gives the decoder's "
        "first token, decoder_start_token_id");
  }
  for (Part& part : layout.parts) {
    // A fused Attention hides its weights.
    Editor editor(part.source.model);
    UnfuseRuntimeOperators(editor);
  }
  const Model& first = layout.parts[layout.routes[0].first].source.model;
  const auto& shape = first.graph.outputs[*FindLogits(first)].type.shape;
  if (shape && shape->back() > 0) layout.settings.vocabulary = shape->back();
  return layout;
}

std::optional<size_t> Layout::EncoderOutputFor(const Port& input) const {
  if (!encoder) return std::nullopt;
  const std::vector<Port>& outputs = parts[*encoder].outputs();
  const InputRole role = RoleOf(input);
  if (role != InputRole::kCache && role != InputRole::kEncoderStates) {
    return std::nullopt;
  }
  // The states are the first output that is no cache.
  const auto found =
      std::ranges::find(outputs, CacheKey(input.name),
                        [](const Port& port) { return CacheKey(port.name); });
  if (found == outputs.end()) return std::nullopt;
  return found - outputs.begin();
}

std::optional<size_t> Layout::EncoderInput(InputRole role) const {
  if (!encoder) return std::nullopt;
  const std::vector<Port>& inputs = parts[*encoder].inputs();
  const auto found = std::ranges::find(inputs, role, RoleOf);
  if (found == inputs.end()) return std::nullopt;
  return found - inputs.begin();
}

uint64_t Layout::Bytes() const {
  uint64_t bytes = 0;
  std::map<std::string, uint64_t> side_files;  // Parts may share one.
  for (const Part& part : parts) {
    bytes += part.source.files.onnx.size();
    for (const auto& [location, file] : part.source.files.external_data) {
      side_files[location] = file.size();
    }
  }
  for (const auto& [location, size] : side_files) bytes += size;
  return bytes;
}

}  // namespace quantd
