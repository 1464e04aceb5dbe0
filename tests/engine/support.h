// Tiny models as text, and ONNX Runtime as the judge of what they compute.
#ifndef QUANTD_TESTS_ENGINE_SUPPORT_H_
#define QUANTD_TESTS_ENGINE_SUPPORT_H_

#include <map>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/model_files.h"
#include "engine/graph/model.h"
#include "engine/runtime/value.h"

namespace quantd {

using Constants = std::map<std::string, Tensor>;

// `graph` is ONNX's text syntax after the graph's name: "(inputs) => (outputs)
// { nodes }". It may be followed by local functions, in the domain "local".
ModelFiles TextModel(std::string_view graph, const Constants& constants = {},
                     int opset = 17);

class Random {
 public:
  explicit Random(unsigned seed = 1) : generator_(seed) {}

  // Both ends included.
  int Int(int low, int high) {
    return std::uniform_int_distribution(low, high)(generator_);
  }
  bool Flip() { return Int(0, 1) == 1; }
  Tensor Normal(Shape shape, float deviation = 1);
  Tensor Uniform(Shape shape, float low, float high);
  // Of an 8-bit type.
  Tensor Bytes(DType type, Shape shape, int low, int high);
  // Normal values for each float32 input; a dynamic axis gets the size 2.
  std::vector<Value> InputsFor(const Model& model);

 private:
  std::mt19937 generator_;
};

// The model in ONNX Runtime with no optimization: the specification's result.
std::vector<Value> RunAsWritten(const ModelFiles& files,
                                const std::vector<Value>& inputs);

// The worst output's SQNR in dB. Far below zero if a shape differs.
double SqnrDb(const std::vector<Value>& expected,
              const std::vector<Value>& actual);

// The operators in running order, those of subgraphs included: "Conv Relu".
std::string OperatorsOf(const Model& model);

// Prepares the model, expects it to compute the same as before, both exported
// and in the executor, and returns its operators.
std::string PreparedOperators(const ModelFiles& files);

}  // namespace quantd

#endif  // QUANTD_TESTS_ENGINE_SUPPORT_H_
