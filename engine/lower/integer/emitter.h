// Writes the nodes and constants of an integer model.
#ifndef QUANTD_ENGINE_LOWER_INTEGER_EMITTER_H_
#define QUANTD_ENGINE_LOWER_INTEGER_EMITTER_H_

#include <algorithm>
#include <cstdint>
#include <list>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "engine/graph/model.h"
#include "engine/graph/tensor_cast.h"
#include "engine/graph/unique_names.h"

namespace quantd {

// The notes of the nodes that convert between floats and integers.
inline constexpr std::string_view kQuantizeNote = "float to integer";
inline constexpr std::string_view kDequantizeNote = "integer to float";

// Both ends included.
struct Interval {
  static Interval Within(int64_t limit) { return {-limit, limit}; }
  int64_t magnitude() const { return std::max(-low, high); }

  int64_t low = 0;
  int64_t high = 0;
};

// `type`, or the next signed type that holds the range.
DType Widened(DType type, Interval range);

// A computed tensor that stands for the real numbers integer * scale.
struct Integers {
  std::string name;
  DType type = DType::kUnknown;
  // Holds on any input. Types and clamps are chosen by it, so nothing wraps.
  Interval range;
  std::vector<float> scales;  // One, or one for each channel.
  Shape channels;             // The shape in which they broadcast.
};

class Emitter {
 public:
  // Constants go into `model`, and no new name is one that it has.
  explicit Emitter(Model& model);

  // Nodes from now on stand for `source`, and go at the end of `target`.
  void Begin(const Node& source, std::list<Node>& target);

  // Gives the node a name, and new names for its outputs.
  Node& Emit(Node node);
  // Returns the name of the one output.
  std::string Emit(std::string op, std::vector<std::string> inputs,
                   Attributes attributes = {});
  std::string Cast(const std::string& value, DType type);
  // The range must fit the type.
  Integers Cast(Integers x, DType type);
  // value (op) numbers, for Add, Sub, Mul or Div. Emits nothing for 0 or 1
  // where they change nothing.
  std::string Apply(const std::string& op, const std::string& value, DType type,
                    const std::vector<int64_t>& numbers,
                    const Shape& shape = {});

  // Equal constants are stored once.
  std::string Constant(const Tensor& tensor, std::string_view hint);
  // The numbers must fit the type. If they are all the same, it is a scalar.
  std::string Numbers(DType type, const std::vector<int64_t>& numbers,
                      const Shape& shape = {});
  // A vector of sizes or axes.
  std::string List(const Shape& numbers);

 private:
  void ReserveNames(const Graph& graph);

  Model& model_;
  UniqueNames names_;  // Of values and nodes alike.
  absl::flat_hash_map<std::tuple<DType, Shape, std::string_view>, std::string>
      constants_;
  const Node* source_ = nullptr;
  std::list<Node>* target_ = nullptr;
};

}  // namespace quantd

#endif  // QUANTD_ENGINE_LOWER_INTEGER_EMITTER_H_
