#include "engine/language/trunk.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <ranges>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/status_macros.h"
#include "engine/base/invalid.h"
#include "engine/graph/editor.h"
#include "engine/graph/operators.h"
#include "engine/graph/tensor_cast.h"
#include "engine/language/feed.h"
#include "engine/language/runnable.h"
#include "engine/passes/passes.h"

namespace quantd {
namespace {

// Of the nodes that stand for the readers of matrices.
constexpr char kOwnDomain[] = "quantd";
constexpr int64_t kDequantizedAtOnce = 256;
constexpr size_t kMostSitesInBlock = 12;

absl::StatusOr<Tensor> LookUp(const WeightMatrix& table,
                              const BlockWeights* fitted, const Tensor& given) {
  const Tensor ids = *Cast(given, DType::kInt64);
  Shape shape = ids.shape();
  shape.push_back(table.inputs());
  Tensor rows = Tensor::Allocate(DType::kFloat32, shape);
  float* to = rows.mutable_values<float>().data();
  for (int64_t id : ids.values<int64_t>()) {
    if (id < -table.outputs() || id >= table.outputs()) {
      return Invalid("there is no row ", id, " in a table of ", table.outputs(),
                     "; the token is unknown, or the window too long");
    }
    if (id < 0) id += table.outputs();
    const Tensor row =
        fitted ? fitted->Dequantize(id, 1) : table.Outputs(id, 1);
    to = std::ranges::copy(row.values<float>(), to).out;
  }
  return rows;
}

absl::StatusOr<Tensor> Multiply(const WeightMatrix& matrix,
                                const BlockWeights* fitted,
                                std::span<const Value> inputs) {
  const Tensor input = *Cast(inputs[0].tensor, DType::kFloat32);
  Shape shape = input.shape();
  if (shape.empty() || shape.back() != matrix.inputs()) {
    return Invalid("its input has the shape ", ShapeText(shape));
  }
  shape.back() = matrix.outputs();
  Tensor product = Tensor::Zeros(shape);
  const Matrix result = RowsOf(product);
  if (inputs.size() > 1 && !inputs[1].empty()) {
    const Tensor bias = *Cast(inputs[1].tensor, DType::kFloat32);
    for (int64_t row = 0; row < result.rows; ++row) {
      std::ranges::copy(bias.values<float>(), result.row(row));
    }
  }
  if (!fitted) matrix.AddProductOf(RowsOf(input), result);
  for (int64_t first = 0; fitted && first < result.columns;
       first += kDequantizedAtOnce) {
    const int64_t count = std::min(kDequantizedAtOnce, result.columns - first);
    AddProductWithTransposed(1, RowsOf(input),
                             RowsOf(fitted->Dequantize(first, count)),
                             result.Columns(first, count));
  }
  return product;
}

bool ReadsOnlyShape(const Node& node) {
  return node.Is("Shape") || node.Is("Size");
}

}  // namespace

Trunk::Trunk(const Layout& layout, std::span<const WeightMatrix> matrices)
    : layout_(layout), matrices_(matrices) {
  const size_t first = layout.routes[0].first;
  const Part& decoder = layout.parts[first];
  Numbers numbers;
  if (layout.encoder) {
    const Part& encoder = layout.parts[*layout.encoder];
    std::map<std::string, std::string> sources;  // By the decoder's input.
    std::vector<std::string> wanted;
    for (const Port& input : decoder.inputs()) {
      if (const auto place = layout.EncoderOutputFor(input)) {
        wanted.push_back(sources[input.name] = encoder.outputs()[*place].name);
      }
    }
    Numbers own;
    AddSteps(Prepare(*layout.encoder, wanted), own);
    for (const Port& input : encoder.inputs()) {
      encoder_inputs_.push_back(own.at(input.name));
    }
    for (const auto& [input, output] : sources) numbers[input] = own.at(output);
  }
  const Numbers encoded = numbers;
  const Model& model = Prepare(first, std::array{std::string("logits")});
  AddSteps(model, numbers);
  for (const Port& input : decoder.inputs()) {
    const bool is_fed =
        !encoded.contains(input.name) && RoleOf(input) != InputRole::kHasCache;
    decoder_inputs_.push_back(is_fed ? numbers.at(input.name) : kAbsent);
  }
  logits_ = numbers.at("logits");
  FindExpiries();
  FindSites();
  FindBlocks();
}

Model& Trunk::Prepare(size_t part, std::span<const std::string> wanted) {
  Model& model = models_.emplace_back(layout_.parts[part].source.model);
  std::erase_if(model.graph.outputs, [&](const Port& output) {
    return std::ranges::count(wanted, output.name) == 0;
  });
  std::erase_if(model.graph.inputs, [&](const Port& input) {
    if (RoleOf(input) != InputRole::kHasCache) return false;
    model.constants[input.name] = {
        DType::kBool, {1}, SharedBytes(std::string(1, '\0'))};
    return true;
  });
  InlineConstantIfs(model);
  DropCacheHints(model);

  absl::flat_hash_map<std::string_view, int64_t> places;  // By node.
  for (size_t i = 0; i < matrices_.size(); ++i) {
    for (const MatrixUse& use : matrices_[i].uses) {
      if (use.part == part) places[use.node] = static_cast<int64_t>(i);
    }
  }
  // Before any rewrite, which would copy or widen the weights.
  for (Node& node : model.graph.nodes) {
    const auto place = places.find(node.name);
    if (place == places.end()) continue;
    node.inputs.erase(node.inputs.begin() + (node.Is("Gather") ? 0 : 1));
    node.attributes = {{"matrix", place->second}};
    node.domain = kOwnDomain;
  }
  RemoveDeadCode(model);
  WidenHalfPrecision(model, DType::kFloat16);
  WidenHalfPrecision(model, DType::kBfloat16);
  Editor editor(model);
  FoldConstants(editor);
  return model;
}

void Trunk::AddSteps(const Model& model, Numbers& numbers) {
  const auto number = [&](const std::string& name) {
    if (name.empty()) return kAbsent;
    const auto [entry, is_new] =
        numbers.try_emplace(name, static_cast<int>(disturbed_.size()));
    if (!is_new) return entry->second;
    disturbed_.push_back(false);
    const auto constant = model.constants.find(name);
    if (constant != model.constants.end()) {
      constants_[entry->second] = {constant->second};
    }
    return entry->second;
  };
  for (const Port& input : model.graph.inputs) number(input.name);
  for (const Node& node : model.graph.nodes) {
    Step step{&node};
    std::ranges::transform(node.inputs, std::back_inserter(step.inputs),
                           number);
    std::ranges::transform(Captures(node), std::back_inserter(step.inputs),
                           number);
    std::ranges::transform(node.outputs, std::back_inserter(step.outputs),
                           number);
    if (node.domain == kOwnDomain) {
      step.matrix = node.Get<int64_t>("matrix", 0);
      step.is_lookup = node.op == "Gather";
    } else {
      step.kernel = MakeOrtKernel(model, node, sessions_);
    }
    const bool disturbs =
        step.matrix || (!ReadsOnlyShape(node) &&
                        std::ranges::any_of(step.inputs, [&](int input) {
                          return IsDisturbed(input);
                        }));
    for (const int output : step.outputs) {
      if (output != kAbsent) disturbed_[output] = disturbs;
    }
    steps_.push_back(std::move(step));
  }
  for (const Port& output : model.graph.outputs) number(output.name);
}

void Trunk::FindExpiries() {
  absl::flat_hash_set<int> needed = {kAbsent, logits_};
  for (Step& step : std::views::reverse(steps_)) {
    for (const auto* numbers : {&step.outputs, &step.inputs}) {
      for (const int value : *numbers) {
        if (needed.insert(value).second) step.expired.push_back(value);
      }
    }
  }
  for (auto* inputs : {&encoder_inputs_, &decoder_inputs_}) {
    std::ranges::replace_if(
        *inputs, [&](int value) { return !needed.contains(value); }, kAbsent);
  }
}

void Trunk::FindSites() {
  std::map<size_t, size_t> first_uses;     // By matrix.
  std::map<size_t, size_t> fitting_steps;  // The first product, if it has one.
  for (size_t i = 0; i < steps_.size(); ++i) {
    if (!steps_[i].matrix) continue;
    first_uses.try_emplace(*steps_[i].matrix, i);
    size_t& step =
        fitting_steps.try_emplace(*steps_[i].matrix, i).first->second;
    if (steps_[step].is_lookup && !steps_[i].is_lookup) step = i;
  }
  std::map<int, size_t> places;  // Of sites, by their inputs.
  for (size_t i = 0; i < steps_.size(); ++i) {
    const Step& step = steps_[i];
    if (!step.matrix || fitting_steps[*step.matrix] != i) continue;
    const size_t first_use = first_uses[*step.matrix];
    // What a table's lookups add to its fit is not for other matrices.
    const bool is_table = steps_[first_use].is_lookup;
    if (!is_table && places.contains(step.inputs[0])) {
      Site& site = sites_[places[step.inputs[0]]];
      site.matrices.push_back(*step.matrix);
      site.residual = kAbsent;
      continue;
    }
    if (!is_table) places[step.inputs[0]] = sites_.size();
    sites_.push_back({{*step.matrix},
                      i,
                      first_use,
                      step.is_lookup ? kAbsent : step.inputs[0],
                      is_table ? kAbsent : ResidualOf(i)});
  }
}

int Trunk::ResidualOf(size_t step) const {
  static const auto& sums = *new OperatorSet(
      "Add com.microsoft.SkipLayerNormalization "
      "com.microsoft.SkipSimplifiedLayerNormalization");
  static const auto& copies = *new OperatorSet("Cast Dropout Identity Reshape");
  int value = steps_[step].outputs[0];
  // Values are numbered in the order in which they are made.
  const int product = value;
  for (const Step& reader : std::span(steps_).subspan(step + 1)) {
    const auto place =
        std::ranges::find(reader.inputs, value) - reader.inputs.begin();
    if (place == std::ssize(reader.inputs) || ReadsOnlyShape(*reader.node)) {
      continue;
    }
    if (sums.Has(*reader.node) && place < 2) {
      const int other = reader.inputs[1 - place];
      if (IsDisturbed(other)) return other < product ? other : kAbsent;
      if (!reader.node->Is("Add")) break;
    } else if (!copies.Has(*reader.node)) {
      break;
    }
    value = reader.outputs[0];
  }
  return kAbsent;
}

// A block ends with the product that narrows a feed-forward network's output.
void Trunk::FindBlocks() {
  blocks_ = {{0, steps_.size(), 0, sites_.size()}};
  for (size_t i = 0; i + 1 < sites_.size(); ++i) {
    const Site& site = sites_[i];
    const WeightMatrix& matrix = matrices_[site.matrices[0]];
    const bool narrows = site.matrices.size() == 1 && site.input != kAbsent &&
                         2 * matrix.inputs() > 3 * matrix.outputs();
    if (!narrows && i + 1 - blocks_.back().first_site < kMostSitesInBlock) {
      continue;
    }
    const size_t next_step = sites_[i + 1].step;
    blocks_.back().end_step = next_step;
    blocks_.back().end_site = i + 1;
    blocks_.push_back({next_step, steps_.size(), i + 1, sites_.size()});
  }
}

absl::StatusOr<Trunk::Values> Trunk::Start(const Window& window) const {
  ASSIGN_OR_RETURN(const std::vector<Value> fed,
                   Feed(layout_, window.encoder_inputs, {})
                       .InputsOf(layout_.parts[layout_.routes[0].first],
                                 RepeatedRow(1, window.tokens)));
  Values values;
  for (size_t i = 0; i < fed.size(); ++i) values[decoder_inputs_[i]] = fed[i];
  for (size_t i = 0; i < encoder_inputs_.size(); ++i) {
    values[encoder_inputs_[i]] = window.encoder_inputs[i];
  }
  values.erase(kAbsent);
  return values;
}

std::vector<Value> Trunk::Read(std::span<const int> numbers,
                               const Values& values) const {
  std::vector<Value> read(numbers.size());
  for (size_t i = 0; i < numbers.size(); ++i) {
    for (const Values* source : {&constants_, &values}) {
      const auto found = source->find(numbers[i]);
      if (found != source->end()) read[i] = found->second;
    }
  }
  return read;
}

absl::StatusOr<std::vector<Value>> Trunk::Run(
    const Step& step, std::span<const Value> inputs,
    const BlockWeights* fitted) const {
  const auto run = [&]() -> absl::StatusOr<std::vector<Value>> {
    if (!step.matrix) return step.kernel->Run(inputs, {});
    const WeightMatrix& matrix = matrices_[*step.matrix];
    ASSIGN_OR_RETURN(const Tensor output,
                     step.is_lookup ? LookUp(matrix, fitted, inputs[0].tensor)
                                    : Multiply(matrix, fitted, inputs));
    return std::vector{Value{output}};
  };
  ASSIGN_OR_RETURN(std::vector<Value> outputs, run(),
                   _.SetPrepend() << Describe(*step.node) << ": ");
  return outputs;
}

void Trunk::Keep(const Step& step, std::vector<Value> outputs, bool expire,
                 Values& values) {
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (step.outputs[i] != kAbsent) {
      values[step.outputs[i]] = std::move(outputs[i]);
    }
  }
  if (!expire) return;
  for (const int value : step.expired) values.erase(value);
}

}  // namespace quantd
