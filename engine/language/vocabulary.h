#ifndef QUANTD_ENGINE_LANGUAGE_VOCABULARY_H_
#define QUANTD_ENGINE_LANGUAGE_VOCABULARY_H_

#include <cstdint>
#include <span>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "engine/base/json.h"

namespace quantd {

// Spells tokens for people to read. It cannot split a text into them.
class Vocabulary {
 public:
  // From a tokenizer.json. Anything else gives empty texts.
  explicit Vocabulary(const Json& tokenizer);

  // Valid UTF-8.
  std::string TextOf(std::span<const int64_t> tokens) const;

 private:
  absl::flat_hash_map<int64_t, std::string> pieces_;  // As bytes.
};

}  // namespace quantd

#endif  // QUANTD_ENGINE_LANGUAGE_VOCABULARY_H_
