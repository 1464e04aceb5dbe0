#include "engine/runtime/ort_kernel.h"

#include <algorithm>
#include <atomic>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "engine/graph/operators.h"
#include "engine/onnx/export.h"
#include "engine/onnx/shared_draws.h"

namespace quantd {
namespace {

// The rank at which the node can run on channels-last data as it is, or 0.
int ChannelsLastRank(const Node& node, std::span<const Value> inputs) {
  const auto first = std::ranges::find(inputs, true, &Value::channels_last);
  if (first == inputs.end()) return 0;
  const int rank = first->tensor.rank();
  if (Has(node, Trait::kBroadcasts)) {
    const bool fits = std::ranges::all_of(inputs, [&](const Value& input) {
      return input.channels_last ? input.tensor.rank() == rank
                                 : input.tensor.rank() <= rank;
    });
    return fits ? rank : 0;
  }
  if (node.Is("Cast")) {
    const int bits = BitWidth(static_cast<DType>(node.Get<int64_t>("to", 0)));
    return bits == 8 || bits == 32 ? rank : 0;
  }
  // With all three inputs, the type of each is plain to see.
  const bool fits =
      Has(node, Trait::kTakesScalars) && inputs.size() == 3 &&
      std::ranges::all_of(inputs.subspan(1), [](const Value& input) {
        const int bits = BitWidth(input.tensor.type());
        return !input.channels_last && input.tensor.size() == 1 &&
               (bits == 8 || bits == 32);
      });
  return fits ? rank : 0;
}

Tensor AsChannelsLast(const Value& value, int rank) {
  if (value.channels_last || value.tensor.size() == 1) return value.tensor;
  Shape shape = value.tensor.shape();
  shape.insert(shape.begin(), rank - shape.size(), 1);
  return Value{value.tensor.Reshaped(std::move(shape))}.ChannelsLast();
}

class OrtKernel : public Kernel {
 public:
  OrtKernel(const Model& model, const Node& node, SessionCache& sessions)
      : model_(model), node_(node), sessions_(sessions), values_(node.inputs) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      names_.push_back(node.inputs[i].empty() ? "" : absl::StrCat("#in", i));
    }
    // Subgraphs know their captures by name.
    for (const std::string& capture : Captures(node)) {
      values_.push_back(capture);
      names_.push_back(capture);
    }
  }

  absl::StatusOr<std::vector<Value>> Run(std::span<const Value> inputs,
                                         const Observer&) const override {
    // Types do not change between runs, but only a run tells them all.
    if (session_ == nullptr) {
      ASSIGN_OR_RETURN(session_, sessions_.Get(Export(inputs)));
    }
    const int rank = ChannelsLastRank(node_, inputs);
    std::vector<Value> fed;
    for (const Value& input : inputs) {
      fed.push_back({rank > 0 ? AsChannelsLast(input, rank) : input.Plain(),
                     false, input.container});
    }
    ASSIGN_OR_RETURN(std::vector<Value> results,
                     session_.load()->Run(names_, fed));
    std::vector<Value> outputs(node_.outputs.size());
    auto result = results.begin();
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (node_.outputs[i].empty()) continue;
      outputs[i] = std::move(*result++);
      outputs[i].channels_last = rank > 0;
    }
    return outputs;
  }

  std::string Name() const override {
    return session_ == nullptr ? "" : "onnxruntime";
  }

 private:
  std::string Export(std::span<const Value> inputs) const {
    Node anonymous = node_;
    anonymous.name.clear();
    std::copy_n(names_.begin(), node_.inputs.size(), anonymous.inputs.begin());
    for (size_t i = 0; i < node_.outputs.size(); ++i) {
      if (!node_.outputs[i].empty()) {
        anonymous.outputs[i] = absl::StrCat("#out", i);
      }
    }
    std::vector<Port> ports;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (names_[i].empty()) continue;
      const auto declared = model_.types.find(values_[i]);
      ports.push_back({names_[i], {inputs[i].tensor.type()}});
      if (declared != model_.types.end()) {
        ports.back().type.container = declared->second.container;
      }
    }
    std::string onnx = ExportNode(model_, anonymous, ports);
    return HasSharedDraws(node_.op) ? WithSharedDraws(onnx, node_.name) : onnx;
  }

  const Model& model_;
  const Node& node_;
  SessionCache& sessions_;
  std::vector<std::string> values_;  // The model's names for the inputs.
  std::vector<std::string> names_;   // The session's.
  mutable std::atomic<const OrtSession*> session_ = nullptr;
};

}  // namespace

std::shared_ptr<SessionCache> SessionCache::Shared() {
  static absl::Mutex mutex(absl::kConstInit);
  static auto& latest = *new std::weak_ptr<SessionCache>();
  const absl::MutexLock lock(mutex);
  std::shared_ptr<SessionCache> cache = latest.lock();
  if (!cache) latest = cache = std::make_shared<SessionCache>();
  return cache;
}

absl::StatusOr<const OrtSession*> SessionCache::Get(const std::string& onnx) {
  const absl::MutexLock lock(mutex_);
  if (const auto found = sessions_.find(onnx); found != sessions_.end()) {
    return &found->second;
  }
  ASSIGN_OR_RETURN(
      OrtSession session,
      OrtSession::Load({SharedBytes(onnx)}, OrtSession::Mode::kAsWritten));
  return &sessions_.emplace(onnx, std::move(session)).first->second;
}

std::unique_ptr<Kernel> MakeOrtKernel(const Model& model, const Node& node,
                                      SessionCache& sessions) {
  return std::make_unique<OrtKernel>(model, node, sessions);
}

}  // namespace quantd
