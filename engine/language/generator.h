#ifndef QUANTD_ENGINE_LANGUAGE_GENERATOR_H_
#define QUANTD_ENGINE_LANGUAGE_GENERATOR_H_

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/language/feed.h"
#include "engine/language/window.h"

namespace quantd {

// One route of a layout in stock ONNX Runtime, run as a program that generates
// would run it. The layout must outlive it. Thread-safe.
class Generator {
 public:
  // Loads the part at a place.
  using Loader = std::function<absl::StatusOr<StockModel>(size_t)>;
  // Chooses a row's next token from its scores.
  using Picker = std::function<int64_t(std::span<const float>)>;

  static absl::StatusOr<Generator> Load(const Layout& layout, Route route,
                                        const Loader& load);
  // The user's own models. Those of half precision compute in float32.
  static absl::StatusOr<Generator> LoadOriginal(const Layout& layout,
                                                Route route);

  // The scores after each of the window's tokens, as float32 [1, tokens,
  // vocabulary]. The last `steps` tokens go through the cache one by one. Some
  // decoders give scores for a prompt's last token alone.
  absl::StatusOr<Tensor> Follow(const Window& window, int64_t steps) const;

  // For each row of prompts, int64 [rows, length], up to `count` more tokens.
  // With an encoder there is one row, and an end token stops it.
  absl::StatusOr<std::vector<std::vector<int64_t>>> Continue(
      std::span<const Value> encoder_inputs, const Tensor& prompts,
      int64_t count, const Picker& pick = Likeliest) const;

  // Of the window's last token: what `stepper` takes for it.
  absl::StatusOr<std::vector<Value>> LastInputs(const Window& window) const;
  const StockModel& stepper() const {
    return models_.at(route_.later.value_or(route_.first));
  }

  // What one token adds to the cache of a decoder without an encoder.
  absl::StatusOr<uint64_t> CacheBytesOfToken() const;

 private:
  static int64_t Likeliest(std::span<const float> scores);

  Generator(const Layout& layout, Route route)
      : layout_(&layout), route_(route) {}

  absl::StatusOr<Feed> Start(std::span<const Value> encoder_inputs) const;
  // Gives float32 scores. Without a cache, `tokens` are all that there are.
  absl::StatusOr<Tensor> Step(const Tensor& tokens, Feed& feed) const;

  const Layout* layout_;
  Route route_;
  std::map<size_t, StockModel> models_;  // By place.
};

}  // namespace quantd

#endif  // QUANTD_ENGINE_LANGUAGE_GENERATOR_H_
