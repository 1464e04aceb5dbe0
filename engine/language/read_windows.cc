#include "engine/language/read_windows.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <random>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "common/sha256.h"
#include "engine/base/invalid.h"
#include "engine/data/random_input.h"
#include "engine/data/value_checks.h"
#include "engine/graph/tensor_cast.h"
#include "engine/language/feed.h"

namespace quantd {
namespace {

constexpr int64_t kWindowLength = 512;
constexpr int64_t kLongestWindow = 2048;
// Far more than a job uses. Those with the lowest hashes are kept.
constexpr size_t kMostWindows = 8192;
constexpr int64_t kDrawnLength = 32;

using TokenRows = std::vector<std::vector<int64_t>>;

const v1::Tensor* Find(const v1::Batch& batch, const std::string& name) {
  const auto found = batch.inputs().find(name);
  return found == batch.inputs().end() ? nullptr : &found->second;
}

// As int64 [rows, length].
absl::StatusOr<Tensor> ReadMatrix(const v1::Tensor& given,
                                  const BlobOpener& open_blob) {
  ASSIGN_OR_RETURN(const Tensor tensor, ReadTensor(given, open_blob));
  const std::optional<Tensor> numbers = Cast(tensor, DType::kInt64);
  if (!numbers || tensor.rank() < 1 || tensor.size() == 0 ||
      std::ranges::any_of(tensor.shape().begin() + 1,
                          tensor.shape().end() - (tensor.rank() > 1 ? 1 : 0),
                          [](int64_t size) { return size != 1; })) {
    return Invalid("should be integers of shape [windows, length], but are ",
                   DTypeName(tensor.type()), ShapeText(tensor.shape()));
  }
  const int64_t length = tensor.shape().back();
  return numbers->Reshaped({tensor.size() / length, length});
}

// Without their padding.
absl::StatusOr<TokenRows> ReadRows(const v1::Batch& batch, int64_t vocabulary,
                                   const BlobOpener& open_blob) {
  const v1::Tensor* given = batch.inputs_size() == 1
                                ? &batch.inputs().begin()->second
                                : Find(batch, "input_ids");
  if (!given) return Invalid("it has no array named input_ids");
  ASSIGN_OR_RETURN(const Tensor ids, ReadMatrix(*given, open_blob),
                   _.SetPrepend() << "the token ids ");
  const int64_t length = ids.shape()[1];
  Tensor mask;
  if (const v1::Tensor* flags = Find(batch, "attention_mask")) {
    ASSIGN_OR_RETURN(mask, ReadMatrix(*flags, open_blob),
                     _.SetPrepend() << "the flags of attention_mask ");
    if (mask.shape()[0] != ids.shape()[0] || mask.shape()[1] < length) {
      return Invalid("attention_mask has the shape ", ShapeText(mask.shape()),
                     ", but input_ids has ", ShapeText(ids.shape()));
    }
  }
  TokenRows rows(ids.shape()[0]);
  for (int64_t row = 0; row < std::ssize(rows); ++row) {
    const auto tokens = ids.values<int64_t>().subspan(row * length, length);
    // A mask that also covers a cache ends with these tokens.
    const std::span<const int64_t> flags =
        mask.rank() == 0 ? std::span<const int64_t>()
                         : mask.Rows(row, 1).values<int64_t>().last(length);
    for (int64_t i = 0; i < length; ++i) {
      if (!flags.empty() && flags[i] == 0) continue;
      if (tokens[i] < 0 || (vocabulary > 0 && tokens[i] >= vocabulary)) {
        return Invalid("row ", row, " has the token id ", tokens[i],
                       ", which is not in the model's vocabulary",
                       vocabulary > 0 ? absl::StrCat(" of ", vocabulary) : "",
                       ". Use the folder's own tokenizer");
      }
      rows[row].push_back(tokens[i]);
    }
  }
  return rows;
}

// Of a recorded step: how many tokens came before. A cache has them on its last
// axis but one.
int64_t PastLength(const v1::Batch& batch) {
  int64_t length = 0;
  for (const auto& [name, tensor] : batch.inputs()) {
    if (name.starts_with("past") && tensor.shape_size() >= 4) {
      length = std::max(length, tensor.shape(tensor.shape_size() - 2));
    }
  }
  return length;
}

absl::StatusOr<std::vector<Value>> EncoderInputsOf(
    const Part& encoder, std::span<const int64_t> tokens) {
  std::vector<Value> inputs;
  for (const Port& input : encoder.inputs()) {
    const InputRole role = RoleOf(input);
    const std::vector<int64_t> flags(tokens.size(), role == InputRole::kMask);
    const std::optional<Tensor> tensor =
        Cast(RepeatedRow(1, role == InputRole::kTokens ? tokens : flags),
             input.type.element);
    if (!tensor || (role != InputRole::kTokens && role != InputRole::kMask &&
                    role != InputRole::kZeros)) {
      return Invalid(encoder.name(), " has an input '", input.name,
                     "' that quantd cannot make from tokens");
    }
    inputs.push_back({*tensor});
  }
  return inputs;
}

class Reader {
 public:
  Reader(const Layout& layout, const BlobOpener& open_blob)
      : layout_(layout), open_blob_(open_blob) {
    if (layout.encoder) {
      check_finite_.emplace(
          GraphIndex(layout.parts[*layout.encoder].source.model));
    }
  }

  absl::Status Read(const v1::Batch& batch, int index) {
    if (!batch.model().empty()) {
      const auto part =
          std::ranges::find(layout_.parts, batch.model(),
                            [](const Part& one) { return one.file.stem(); });
      if (part == layout_.parts.end()) {
        return Invalid("the folder has no ", batch.model(), ".onnx");
      }
      // What a decoder was fed follows from the encoder's inputs.
      if (layout_.encoder && &*part != &layout_.parts[*layout_.encoder]) {
        return absl::OkStatus();
      }
    }
    return layout_.encoder && !layout_.EncoderInput(InputRole::kTokens)
               ? ReadFeatures(batch, index)
               : ReadTokens(batch, index);
  }

  absl::StatusOr<std::vector<Window>> Finish() {
    RETURN_IF_ERROR(EndRows());
    std::vector<Window> windows;
    windows.reserve(windows_.size());
    for (auto& [hash, window] : windows_) windows.push_back(std::move(window));
    return windows;
  }

  static std::string NameOf(const v1::Batch& batch, int index) {
    return batch.name().empty() ? absl::StrCat("batch ", index) : batch.name();
  }

 private:
  absl::Status ReadTokens(const v1::Batch& batch, int index) {
    // An encoder may have a vocabulary of its own.
    ASSIGN_OR_RETURN(
        TokenRows rows,
        ReadRows(batch, layout_.encoder ? 0 : layout_.settings.vocabulary,
                 open_blob_));
    const int64_t count = Find(batch, "input_ids")
                              ? *Find(batch, "input_ids")->shape().rbegin()
                              : 0;
    if (const int64_t past = PastLength(batch); past > 0) {
      // A recording may have kept only some of the steps.
      if (past != length_ || rows.size() != rows_.size()) {
        return absl::OkStatus();
      }
      for (size_t i = 0; i < rows.size(); ++i) {
        rows_[i].insert(rows_[i].end(), rows[i].begin(), rows[i].end());
      }
      length_ += count;
      return absl::OkStatus();
    }
    length_ = count;
    RETURN_IF_ERROR(EndRows());
    rows_ = std::move(rows);
    name_ = NameOf(batch, index);
    return absl::OkStatus();
  }

  absl::Status EndRows() {
    const int64_t context = layout_.settings.context;
    const size_t longest =
        context > 0 ? std::min(context, kLongestWindow) : kLongestWindow;
    for (size_t row = 0; row < rows_.size(); ++row) {
      std::span<const int64_t> rest = rows_[row];
      const size_t length =
          rest.size() > longest ? WindowLength(layout_.settings) : longest;
      const std::string name =
          rows_.size() > 1 ? absl::StrCat(name_, ", sample ", row) : name_;
      // One token alone predicts nothing that is known.
      while (rest.size() > (layout_.encoder ? 0 : 1)) {
        const auto tokens = rest.first(std::min(length, rest.size()));
        rest = rest.subspan(tokens.size());
        if (!layout_.encoder) {
          Add(WindowOf(name, {}, {tokens.begin(), tokens.end()}));
          continue;
        }
        ASSIGN_OR_RETURN(
            std::vector<Value> inputs,
            EncoderInputsOf(layout_.parts[*layout_.encoder], tokens));
        Add(WindowOf(name, std::move(inputs), {}));
      }
    }
    rows_.clear();
    return absl::OkStatus();
  }

  absl::Status ReadFeatures(const v1::Batch& batch, int index) {
    const std::vector<Port>& inputs = layout_.parts[*layout_.encoder].inputs();
    SampleLocation location{&batch, index};
    location.batch_rows = RowsIn(batch, inputs);
    for (int64_t row = 0; row < std::max<int64_t>(location.batch_rows, 1);
         ++row) {
      if (location.batch_rows > 1) location.first_row = row;
      const SampleSet samples(inputs, open_blob_, {location});
      ASSIGN_OR_RETURN(Sample sample, samples.Load(0));
      RETURN_IF_ERROR((*check_finite_)(sample));
      if (IsAllZero(sample)) continue;
      Add(WindowOf(samples.NameOf(0), std::move(sample.inputs), {}));
    }
    return absl::OkStatus();
  }

  void Add(Window window) {
    windows_.try_emplace(window.hash, std::move(window));
    if (windows_.size() > kMostWindows) windows_.erase(--windows_.end());
  }

  const Layout& layout_;
  const BlobOpener& open_blob_;
  std::optional<FiniteCheck> check_finite_;
  std::map<uint64_t, Window> windows_;
  // Of the latest prompt, which recorded steps may go on from.
  TokenRows rows_;
  std::string name_;
  int64_t length_ = 0;  // With its padding.
};

}  // namespace

int64_t WindowLength(const Settings& settings) {
  return settings.context > 1 ? std::min(settings.context, kWindowLength)
                              : kWindowLength;
}

Window WindowOf(std::string name, std::vector<Value> encoder_inputs,
                std::vector<int64_t> tokens) {
  Sha256 digest;
  for (const Value& input : encoder_inputs) digest.Update(input.tensor.bytes());
  digest.Update(Tensor::Vector(tokens).bytes());
  return {std::move(name), digest.FinishShort(), std::move(encoder_inputs),
          std::move(tokens)};
}

absl::StatusOr<std::vector<Window>> ReadWindows(const Batches& batches,
                                                const Layout& layout,
                                                const BlobOpener& open_blob) {
  Reader reader(layout, open_blob);
  for (int i = 0; i < batches.size(); ++i) {
    RETURN_IF_ERROR(reader.Read(batches[i], i)).SetPrepend()
        << Reader::NameOf(batches[i], i) << ": ";
  }
  ASSIGN_OR_RETURN(std::vector<Window> windows, reader.Finish());
  if (batches.empty() || !windows.empty()) return windows;
  if (!layout.encoder) {
    return Invalid("no row of the token ids has two tokens or more");
  }
  return Invalid("no sample is an input of ",
                 layout.parts[*layout.encoder].name(),
                 " that is not all zeros");
}

absl::StatusOr<std::vector<Window>> DrawWindows(size_t count,
                                                const Layout& layout) {
  const Part& encoder = layout.parts[*layout.encoder];
  std::vector<Window> windows;
  for (size_t i = 0; i < count; ++i) {
    std::vector<Value> inputs;
    if (layout.EncoderInput(InputRole::kTokens)) {
      std::mt19937_64 random(i);
      std::vector<int64_t> tokens(
          std::min(kDrawnLength, WindowLength(layout.settings)));
      std::ranges::generate(tokens, [&] {
        return random() % std::max<int64_t>(layout.settings.vocabulary, 2);
      });
      ASSIGN_OR_RETURN(inputs, EncoderInputsOf(encoder, tokens));
    }
    while (inputs.size() < encoder.inputs().size()) {
      const Port& input = encoder.inputs()[inputs.size()];
      constexpr int64_t kOpenSize = 3000;  // The frames that Whisper needs.
      ASSIGN_OR_RETURN(inputs.emplace_back().tensor,
                       RandomInput(input, kOpenSize, {0, 1}, i),
                       _.SetPrepend() << "input '" << input.name << "' ");
    }
    windows.push_back(
        WindowOf(absl::StrCat("random batch ", i), std::move(inputs), {}));
  }
  return windows;
}

}  // namespace quantd
