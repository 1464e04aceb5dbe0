#include "tests/engine/support.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "engine/graph/tensor_cast.h"
#include "engine/metrics/difference.h"
#include "engine/onnx/export.h"
#include "engine/onnx/import.h"
#include "engine/onnx/tensor_proto.h"
#include "engine/passes/passes.h"
#include "engine/runtime/executor.h"
#include "engine/runtime/ort_session.h"
#include "gtest/gtest.h"
#include "onnx/defs/parser.h"
#include "tests/status_matchers.h"

namespace quantd {

ModelFiles TextModel(std::string_view graph, const Constants& constants,
                     int opset) {
  const std::string text =
      absl::StrCat(R"(<ir_version: 10, opset_import: ["": )", opset,
                   R"(, "local": 1]> graph )", graph);
  onnx::ModelProto model;
  const auto parsed = onnx::OnnxParser::Parse(model, text.c_str());
  CHECK(parsed.IsOK()) << parsed.ErrorMessage();
  for (const auto& [name, tensor] : constants) {
    onnx::TensorProto& initializer = *model.mutable_graph()->add_initializer();
    initializer.set_name(name);
    WriteTensor(tensor, initializer);
  }
  return {SharedBytes(model.SerializeAsString())};
}

Tensor Random::Normal(Shape shape, float deviation) {
  Tensor tensor = Tensor::Allocate(DType::kFloat32, std::move(shape));
  std::normal_distribution<float> draw(0, deviation);
  for (float& value : tensor.mutable_values<float>()) value = draw(generator_);
  return tensor;
}

Tensor Random::Uniform(Shape shape, float low, float high) {
  Tensor tensor = Tensor::Allocate(DType::kFloat32, std::move(shape));
  std::uniform_real_distribution<float> draw(low, high);
  for (float& value : tensor.mutable_values<float>()) value = draw(generator_);
  return tensor;
}

Tensor Random::Bytes(DType type, Shape shape, int low, int high) {
  Tensor tensor = Tensor::Allocate(type, std::move(shape));
  for (uint8_t& value : tensor.mutable_values<uint8_t>()) {
    value = static_cast<uint8_t>(Int(low, high));
  }
  return tensor;
}

std::vector<Value> Random::InputsFor(const Model& model) {
  std::vector<Value> inputs;
  for (const Port& input : model.graph.inputs) {
    Shape shape = *input.type.shape;
    std::ranges::replace(shape, -1, 2);
    inputs.push_back({*Cast(Normal(shape), input.type.element)});
  }
  return inputs;
}

std::vector<Value> RunAsWritten(const ModelFiles& files,
                                const std::vector<Value>& inputs) {
  const Model model = Must(ImportModel(files));
  std::vector<std::string> names(model.graph.inputs.size());
  std::ranges::transform(model.graph.inputs, names.begin(), &Port::name);
  return Must(Must(OrtSession::Load(files, OrtSession::Mode::kAsWritten))
                  .Run(names, inputs));
}

double SqnrDb(const std::vector<Value>& expected,
              const std::vector<Value>& actual) {
  CHECK_EQ(expected.size(), actual.size());
  double worst = kSqnrLimitDb;
  for (size_t i = 0; i < expected.size(); ++i) {
    const Difference difference =
        Compare(Must(TensorsIn(expected[i])), Must(TensorsIn(actual[i])));
    const bool comparable =
        difference.shape_mismatches == 0 &&
        expected[i].tensor.type() == actual[i].tensor.type();
    worst = std::min(worst, comparable ? difference.SqnrDb() : -kSqnrLimitDb);
  }
  return worst;
}

std::string OperatorsOf(const Model& model) {
  std::vector<std::string> operators;
  ForEachNode(model.graph,
              [&](const Node& node) { operators.push_back(node.op); });
  return absl::StrJoin(operators, " ");
}

std::string PreparedOperators(const ModelFiles& files) {
  Model model = Must(ImportModel(files));
  const std::vector<Value> inputs = Random().InputsFor(model);
  const std::vector<Value> expected = RunAsWritten(files, inputs);
  const double needed_db =
      expected[0].tensor.type() == DType::kFloat16 ? 50 : 80;
  Prepare(model);
  std::string operators = OperatorsOf(model);
  EXPECT_GT(SqnrDb(expected, Must(Executor(model).Run(inputs))), needed_db)
      << operators;
  Editor editor(model);
  ExpandGelu(editor);
  EXPECT_GT(SqnrDb(expected, RunAsWritten(Must(ExportModel(model)), inputs)),
            needed_db)
      << operators;
  return operators;
}

}  // namespace quantd
