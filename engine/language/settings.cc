#include "engine/language/settings.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/strip.h"
#include "google/protobuf/json/json.h"

namespace quantd {
namespace {

constexpr size_t kMaxJsonBytes = 64 << 20;

// Those of the first value that has any.
std::vector<int64_t> FirstOf(std::initializer_list<const Json*> values) {
  for (const Json* value : values) {
    std::vector<int64_t> numbers = WholeNumbersIn(*value);
    if (!numbers.empty() && numbers[0] >= 0) return numbers;
  }
  return {};
}

int64_t SizeIn(std::initializer_list<const Json*> values) {
  const std::vector<int64_t> numbers = FirstOf(values);
  return numbers.empty() ? 0 : numbers[0];
}

}  // namespace

absl::StatusOr<Json> ReadJsonFile(const v1::Folder& folder,
                                  const std::string& path,
                                  const BlobOpener& open_blob) {
  const auto file = folder.files().find(path);
  if (file == folder.files().end()) return Json();
  ASSIGN_OR_RETURN(const SharedBytes bytes, open_blob(file->second));
  Json json;
  const bool is_read =
      bytes.size() <= kMaxJsonBytes &&
      google::protobuf::json::JsonStringToMessage(
          absl::StripPrefix(bytes.view(), "\xEF\xBB\xBF"), &json)
          .ok();
  return is_read ? json : Json();
}

absl::StatusOr<Settings> Settings::Read(const v1::Folder& folder,
                                        const BlobOpener& open_blob) {
  ASSIGN_OR_RETURN(const Json config,
                   ReadJsonFile(folder, "config.json", open_blob));
  ASSIGN_OR_RETURN(const Json generation,
                   ReadJsonFile(folder, "generation_config.json", open_blob));
  ASSIGN_OR_RETURN(const Json genai_file,
                   ReadJsonFile(folder, "genai_config.json", open_blob));
  const Json& genai = Member(genai_file, "model");
  Settings settings{
      .is_causal = std::ranges::any_of(
          Member(config, "architectures").list_value().values(),
          [](const Json& name) {
            return name.string_value().ends_with("ForCausalLM") ||
                   name.string_value().ends_with("LMHeadModel");
          }),
      .context = SizeIn({&Member(genai, "context_length"),
                         &Member(config, "max_target_positions"),
                         &Member(config, "max_position_embeddings"),
                         &Member(config, "n_positions"),
                         &Member(config, "max_seq_len"),
                         &Member(config, "decoder", "max_position_embeddings"),
                         &Member(config, "decoder", "n_positions")}),
      .vocabulary =
          SizeIn({&Member(genai, "vocab_size"), &Member(config, "vocab_size")}),
      .head_size = SizeIn({&Member(genai, "decoder", "head_size")}),
      .end_tokens = FirstOf({&Member(genai, "eos_token_id"),
                             &Member(generation, "eos_token_id"),
                             &Member(config, "eos_token_id")})};
  const std::vector<int64_t> start =
      FirstOf({&Member(genai, "decoder_start_token_id"),
               &Member(config, "decoder_start_token_id"),
               &Member(generation, "decoder_start_token_id"),
               &Member(config, "decoder", "decoder_start_token_id"),
               &Member(genai, "bos_token_id"), &Member(config, "bos_token_id"),
               &Member(generation, "bos_token_id")});
  if (!start.empty()) settings.start_token = start[0];
  return settings;
}

}  // namespace quantd
