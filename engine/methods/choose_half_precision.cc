// Gives float16 to the layers that ask for it, unless one of their tensors
// would overflow or vanish in it.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <span>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_format.h"
#include "engine/methods/method.h"
#include "engine/onnx/half_signature.h"

namespace quantd {
namespace {

constexpr float kMaxHalf = 65504;
// Other samples may go further than those that were seen.
constexpr float kRoomForOthers = 2;
// Under this, float16's smallest step leaves a tensor less than 50 dB.
constexpr double kLeastTypical = 5.5e-6;
// Under this, a scale is out by over 1/256.
constexpr float kLeastHalfScale = 0x1p-17F;
// Such as the frequencies of rotary positions. Larger ones are weights.
constexpr int64_t kMostSmallConstant = 256;

// Of a tensor's finite values. Float16 has the others too.
struct Magnitudes {
  void Add(std::span<const float> values) {
    for (const float value : values) {
      const float magnitude = std::isfinite(value) ? std::abs(value) : 0;
      largest = std::max(largest, magnitude);
      squares += 1.0 * magnitude * magnitude;
    }
    count += values.size();
  }
  void Add(const Magnitudes& more) {
    largest = std::max(largest, more.largest);
    squares += more.squares;
    count += more.count;
  }
  double Typical() const {
    return std::sqrt(squares / std::max<uint64_t>(1, count));
  }
  bool Vanish() const { return largest > 0 && Typical() < kLeastTypical; }

  float largest = 0;
  double squares = 0;
  uint64_t count = 0;
};
using MagnitudesByTensor = absl::flat_hash_map<std::string, Magnitudes>;

std::vector<std::string> TensorsOf(const Layer& layer) {
  std::vector<std::string> tensors;
  for (const Node* node : layer.Nodes()) {
    tensors.insert(tensors.end(), node->inputs.begin(), node->inputs.end());
    tensors.insert(tensors.end(), node->outputs.begin(), node->outputs.end());
  }
  std::erase(tensors, "");
  return tensors;
}

absl::StatusOr<MagnitudesByTensor> MeasureMagnitudes(
    const Evaluator& evaluator) {
  const Network& network = evaluator.network();
  MagnitudesByTensor total;
  absl::flat_hash_set<std::string> watched;
  for (const Layer& layer : network.layers) {
    for (const std::string& tensor : TensorsOf(layer)) {
      const Tensor* constant = network.index.Constant(tensor, DType::kFloat32);
      if (!constant) {
        watched.insert(tensor);
      } else if (!total.contains(tensor)) {
        total[tensor].Add(constant->values<float>());
      }
    }
  }
  evaluator.executor().DropPackedWeights();
  const Executor executor(network.model(), watched);
  RETURN_IF_ERROR(evaluator.runner().MapReduce(
      evaluator.AnySamples(),
      [&](const Sample& sample) -> absl::StatusOr<MagnitudesByTensor> {
        MagnitudesByTensor seen;
        const auto observe = [&](const std::string& name, const Value& value) {
          if (value.tensor.type() == DType::kFloat32) {
            seen[name].Add(value.tensor.values<float>());
          }
          return absl::OkStatus();
        };
        RETURN_IF_ERROR(executor.Run(sample.inputs, observe).status());
        return seen;
      },
      [&](const MagnitudesByTensor& seen) {
        for (const auto& [name, magnitudes] : seen) total[name].Add(magnitudes);
      }));
  return total;
}

// What the magnitudes of a tensor in the samples do not show.
enum class Frailty {
  kGuarded,  // Only a constant too small for float16 keeps it from zero.
  kMask,     // It may take on a constant too large for float16.
  kCount,    // It is a position, a size or an index, or follows from those.
  kFixed,    // It follows from small constants, and may go into a count.
};

bool IsAmong(const Node& node, std::string_view operators) {
  return OperatorSet(operators).Has(node);
}

class HalfJudge {
 public:
  HalfJudge(const Network& network, const Plan& plan, MagnitudesByTensor seen)
      : index_(network.index), plan_(plan), seen_(std::move(seen)) {
    for (const auto& [name, type] : network.model().types) {
      has_containers_ |= !type.container.empty();
    }
  }

  // Why the layer must stay float32, or empty. Layers come in running order.
  std::string Objection(const Layer& layer) {
    const std::string_view inherited = Inherit(layer);
    if (has_containers_) {
      return "a model with sequences or maps is not made float16";
    }
    if (index_.model().float32_by_design.contains(layer.output())) {
      return "the model has it in float32 among float16 layers";
    }
    for (const Node* node : layer.Nodes()) {
      if (!HalfSignatureOf(*node, index_.model().opset())) {
        return "its operator is not made for float16";
      }
    }
    if (!seen_.contains(layer.output())) {
      return "no sample showed whether float16 holds it";
    }
    for (const std::string& tensor : TensorsOf(layer)) {
      std::string objection = ObjectionTo(tensor, layer);
      if (!objection.empty()) return objection;
    }
    return std::string(HasFaintScale(plan_[layer])
                           ? "in float16 its scales would vanish"
                           : inherited);
  }

 private:
  bool Is(const std::string& tensor, Frailty frailty) const {
    const auto found = frailties_.find(tensor);
    return found != frailties_.end() && found->second == frailty;
  }

  // Passes a frailty of the inputs on, and says why it keeps the layer float32.
  std::string_view Inherit(const Layer& layer) {
    const Node& node = *layer.node;
    const auto reads = [&](Frailty frailty) {
      return std::ranges::any_of(node.inputs, [&](const std::string& input) {
        return Is(input, frailty);
      });
    };
    const auto pass_on = [&](Frailty frailty, bool passes) {
      for (const std::string& output : layer.last().outputs) {
        if (passes && !output.empty()) frailties_[output] = frailty;
      }
    };
    const bool moves =
        Has(node, Trait::kMovesElements) || IsAmong(node, "Cast Concat Tile");
    if (reads(Frailty::kGuarded) &&
        (moves || IsAmong(node, "Div Log Pow Reciprocal Sqrt"))) {
      pass_on(Frailty::kGuarded, moves || node.Is("Sqrt"));
      return "in float16 it would lose the small constant that keeps its input "
             "from zero";
    }
    if (reads(Frailty::kMask)) {
      pass_on(Frailty::kMask, moves || IsAmong(node, "Add Where"));
      return "float16 could overflow on a mask that reaches it";
    }
    const bool is_arithmetic =
        moves ||
        IsAmong(
            node,
            "Add Ceil Clip Div Floor MatMul Max Min Mul Neg Range Round Sub");
    if (reads(Frailty::kCount) || StartsCount(layer)) {
      pass_on(Frailty::kCount, moves || (is_arithmetic && !ReadsData(node)));
      return "it computes on positions, sizes or indices, and float16 counts "
             "only to 2,048";
    }
    if (!is_arithmetic || node.Is("Cast") || ReadsData(node)) return "";
    pass_on(Frailty::kFixed, true);
    return "it computes only on small constants, which may need every digit";
  }

  // A mask has only 0 and 1.
  bool StartsCount(const Layer& layer) const {
    const DType from = index_.TypeOf(layer.node->Input(0)).element;
    const auto values = seen_.find(layer.output());
    return layer.node->Is("Range") ||
           (layer.node->Is("Cast") && IsInteger(from) && BitWidth(from) > 8 &&
            values != seen_.end() && values->second.largest > 1);
  }

  // Whether it reads activations or weights.
  bool ReadsData(const Node& node) const {
    return std::ranges::any_of(node.inputs, [&](const std::string& input) {
      if (const Tensor* constant = index_.Constant(input)) {
        return constant->type() == DType::kFloat32 &&
               constant->size() > kMostSmallConstant;
      }
      return seen_.contains(input) && !Is(input, Frailty::kCount) &&
             !Is(input, Frailty::kFixed);
    });
  }

  std::string ObjectionTo(const std::string& tensor, const Layer& layer) {
    const auto found = seen_.find(tensor);
    if (found == seen_.end()) return "";
    const Magnitudes& values = found->second;
    const bool is_constant = index_.Constant(tensor) != nullptr;
    const bool is_setting = is_constant && layer.role != Role::kProduct;
    // A model that came in float16 masks with that type's lowest value.
    const bool is_own_mask = std::abs(values.largest - kMaxHalf) < 16;
    if (values.largest * (is_constant ? 1 : kRoomForOthers) > kMaxHalf &&
        !is_own_mask) {
      if (is_setting && IsAmong(*layer.node, "Add Mul Where")) {
        frailties_[layer.output()] = Frailty::kMask;
      }
      return absl::StrFormat("float16 could overflow, since '%s' reaches %.3g",
                             tensor, values.largest);
    }
    // A faint bias is lost in any sum.
    if (!values.Vanish() ||
        (layer.role == Role::kProduct && tensor == layer.Bias())) {
      return "";
    }
    if (is_setting) frailties_[layer.output()] = Frailty::kGuarded;
    return absl::StrFormat("in float16 '%s' would vanish, at about %.2g",
                           tensor, values.Typical());
  }

  bool HasFaintScale(const LayerChoice& choice) const {
    const auto is_faint = [](const Grid& grid) {
      return std::ranges::max(grid.scales) < kLeastHalfScale;
    };
    return std::ranges::any_of(choice.weights, is_faint) ||
           std::ranges::any_of(choice.inputs, [&](const std::string& input) {
             return is_faint(plan_.activations.at(input));
           });
  }

  const GraphIndex& index_;
  const Plan& plan_;
  const MagnitudesByTensor seen_;
  bool has_containers_ = false;
  absl::flat_hash_map<std::string, Frailty> frailties_;
};

}  // namespace

Proposal ChooseHalfPrecision(Candidate candidate, Evaluator& evaluator) {
  const Network& network = evaluator.network();
  if (std::ranges::none_of(network.layers, &Scheme::in_half, &Layer::scheme)) {
    return std::nullopt;
  }
  ASSIGN_OR_RETURN(MagnitudesByTensor seen, MeasureMagnitudes(evaluator));
  HalfJudge judge(network, candidate.plan, std::move(seen));
  for (const Layer& layer : network.layers) {
    const DType type = network.index.TypeOf(layer.output()).element;
    if (!layer.scheme.in_half || layer.prequantized ||
        (type != DType::kFloat32 && type != DType::kUnknown)) {
      continue;
    }
    LayerChoice& choice = candidate.plan[layer];
    const std::string objection = judge.Objection(layer);
    choice.float16 = objection.empty();
    if (!choice.float16) {
      choice.reason = objection;
    } else if (layer.scheme.precision == v1::PRECISION_FLOAT) {
      choice.reason = "the option precision says so";
    }
  }
  return candidate;
}

}  // namespace quantd
