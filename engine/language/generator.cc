#include "engine/language/generator.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "engine/base/invalid.h"
#include "engine/graph/tensor_cast.h"
#include "engine/language/runnable.h"
#include "engine/measure/latency.h"
#include "engine/onnx/export.h"

namespace quantd {
namespace {

absl::StatusOr<StockModel> LoadOriginalPart(const Part& part) {
  if (HasHalfPrecision(part.source.model)) {
    Model wide = part.source.model;
    DropCacheHints(wide);
    WidenLazily(wide, DType::kFloat16);
    WidenLazily(wide, DType::kBfloat16);
    ASSIGN_OR_RETURN(const ModelFiles files, ExportInPlace(wide));
    return StockModel::LoadOriginal(files, wide);
  }
  ModelFiles files = part.source.files;
  if (HasCacheHints(part.source.model)) {
    ASSIGN_OR_RETURN(files, WithoutCacheHints(files));
  }
  ASSIGN_OR_RETURN(StockModel model,
                   StockModel::LoadOriginal(files, part.source.model));
  // Packed weights make single steps several times as fast.
  return model.BytesToTime() <= kMaxBytesToTime ? model.ForTiming() : model;
}

// Joins tensors of [rows, length, ...] along their second axis.
Tensor Joined(std::span<const Tensor> pieces) {
  if (pieces.size() == 1) return pieces[0];
  Shape shape = pieces[0].shape();
  shape[1] = 0;
  for (const Tensor& piece : pieces) shape[1] += piece.shape()[1];
  Tensor joined = Tensor::Allocate(pieces[0].type(), shape);
  char* to = joined.mutable_values<char>().data();
  for (int64_t row = 0; row < shape[0]; ++row) {
    for (const Tensor& piece : pieces) {
      to = std::ranges::copy(piece.Rows(row, 1).bytes(), to).out;
    }
  }
  return joined;
}

}  // namespace

absl::StatusOr<Generator> Generator::Load(const Layout& layout, Route route,
                                          const Loader& load) {
  Generator generator(layout, route);
  for (const std::optional<size_t> place :
       {layout.encoder, std::optional(route.first), route.later}) {
    if (!place || generator.models_.contains(*place)) continue;
    ASSIGN_OR_RETURN(StockModel model, load(*place),
                     _.SetPrepend() << layout.parts[*place].name() << ": ");
    generator.models_.emplace(*place, std::move(model));
  }
  return generator;
}

absl::StatusOr<Generator> Generator::LoadOriginal(const Layout& layout,
                                                  Route route) {
  return Load(layout, route, [&](size_t place) {
    return LoadOriginalPart(layout.parts[place]);
  });
}

absl::StatusOr<Tensor> Generator::Follow(const Window& window,
                                         int64_t steps) const {
  ASSIGN_OR_RETURN(Feed feed, Start(window.encoder_inputs));
  std::span<const int64_t> rest = window.tokens;
  int64_t count =
      std::max<int64_t>(1, std::ssize(rest) - (route_.later ? steps : 0));
  std::vector<Tensor> scores;
  for (; !rest.empty(); rest = rest.subspan(std::exchange(count, 1))) {
    ASSIGN_OR_RETURN(scores.emplace_back(),
                     Step(RepeatedRow(1, rest.first(count)), feed));
    if (scores.back().shape()[2] != scores[0].shape()[2]) {
      return Invalid("the decoder's steps score different vocabularies");
    }
  }
  return Joined(scores);
}

absl::StatusOr<std::vector<std::vector<int64_t>>> Generator::Continue(
    std::span<const Value> encoder_inputs, const Tensor& prompts, int64_t count,
    const Picker& pick) const {
  ASSIGN_OR_RETURN(Feed feed, Start(encoder_inputs));
  const int64_t rows = prompts.shape()[0];
  std::vector<std::vector<int64_t>> more(rows);
  for (Tensor tokens = prompts; count > 0; --count) {
    ASSIGN_OR_RETURN(const Tensor scores, Step(tokens, feed));
    std::vector<int64_t> picked;
    for (int64_t row = 0; row < rows; ++row) {
      more[row].push_back(picked.emplace_back(
          pick(scores.Rows(row, 1).values<float>().last(scores.shape()[2]))));
    }
    // A decoder's first token may be its end token, and may be repeated.
    if (layout_->encoder && more[0].size() > 1 &&
        std::ranges::count(layout_->settings.end_tokens, picked[0]) > 0) {
      break;
    }
    const Tensor next = Tensor::Of({rows, 1}, picked);
    tokens = route_.later ? next : Joined(std::array{tokens, next});
  }
  return more;
}

absl::StatusOr<std::vector<Value>> Generator::LastInputs(
    const Window& window) const {
  ASSIGN_OR_RETURN(Feed feed, Start(window.encoder_inputs));
  std::span<const int64_t> tokens = window.tokens;
  if (route_.later) {
    RETURN_IF_ERROR(
        Step(RepeatedRow(1, tokens.first(tokens.size() - 1)), feed).status());
    tokens = tokens.last(1);
  }
  return feed.InputsOf(layout_->parts[route_.later.value_or(route_.first)],
                       RepeatedRow(1, tokens));
}

absl::StatusOr<uint64_t> Generator::CacheBytesOfToken() const {
  ASSIGN_OR_RETURN(Feed feed, Start({}));
  RETURN_IF_ERROR(Step(Tensor::Of<int64_t>({1, 1}, {0}), feed).status());
  return feed.CacheBytes();
}

int64_t Generator::Likeliest(std::span<const float> scores) {
  return std::ranges::max_element(scores) - scores.begin();
}

absl::StatusOr<Feed> Generator::Start(
    std::span<const Value> encoder_inputs) const {
  Outputs encoded;
  if (const std::optional<size_t> place = layout_->encoder) {
    ASSIGN_OR_RETURN(
        encoded,
        models_.at(*place).Run({encoder_inputs.begin(), encoder_inputs.end()}),
        _.SetPrepend() << layout_->parts[*place].name() << ": ");
  }
  return Feed(*layout_, encoder_inputs, encoded);
}

absl::StatusOr<Tensor> Generator::Step(const Tensor& tokens, Feed& feed) const {
  const size_t place = feed.length() > 0 ? *route_.later : route_.first;
  const Part& part = layout_->parts[place];
  ASSIGN_OR_RETURN(std::vector<Value> inputs, feed.InputsOf(part, tokens));
  ASSIGN_OR_RETURN(const Outputs outputs,
                   models_.at(place).Run(std::move(inputs)),
                   _.SetPrepend() << part.name() << ": ");
  if (route_.later) feed.Advance(part, outputs, tokens.shape()[1]);
  const Tensor& scores = outputs[*FindLogits(part.source.model)].at(0);
  if (scores.rank() != 3 || scores.size() == 0 ||
      scores.shape()[0] != tokens.shape()[0]) {
    return Invalid(part.name(), " gives logits of shape ",
                   ShapeText(scores.shape()), " for tokens of shape ",
                   ShapeText(tokens.shape()));
  }
  return *Cast(scores, DType::kFloat32);
}

}  // namespace quantd
