// The float model as a list of steps that run one at a time, so that many
// samples can go through it side by side, and a run can be changed midway.
#ifndef QUANTD_ENGINE_REFINE_STEPS_H_
#define QUANTD_ENGINE_REFINE_STEPS_H_

#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "engine/data/sample_set.h"
#include "engine/quantize/network.h"
#include "engine/runtime/executor.h"

namespace quantd {

// The values of one sample that later steps still need.
using Frontier = absl::flat_hash_map<std::string, Value>;

// A part of a model, float or quantized.
class Piece {
 public:
  explicit Piece(Model model) : model_(std::move(model)), executor_(model_) {}

  const Model& model() const { return model_; }
  // Reads its inputs from the frontier, and adds its outputs.
  absl::Status Run(Frontier& frontier) const;

 private:
  Model model_;
  Executor executor_;
};

// A layer of the main graph, or a node that is in no layer.
struct Step {
  Step(const Node& node, std::optional<size_t> layer, Model model)
      : node(node), layer(layer), floats(std::move(model)) {}

  void Expire(Frontier& frontier) const;

  const Node& node;
  std::optional<size_t> layer;  // Its place in the network.
  Piece floats;
  std::vector<std::string> expiring;  // What no later step reads.
};

// What the steps take for one sample.
struct Workload {
  std::vector<size_t> frontier_bytes;  // By step, with its outputs.
  absl::flat_hash_map<std::string, double> elements;  // By value.
  std::vector<double> multiplications;                // By layer.
};

class Steps {
 public:
  // Each step has its own executor, which a huge graph cannot afford.
  static bool Suit(const Network& network);

  explicit Steps(const Network& network);

  const Network& network() const { return network_; }
  size_t size() const { return steps_.size(); }
  const Step& operator[](size_t index) const { return steps_[index]; }

  Frontier Start(const Sample& sample) const;

  // Runs the steps from `first` to the end in float. `after` sees each while
  // its inputs are still there.
  using Visitor = std::function<absl::Status(size_t step, const Frontier&)>;
  absl::Status Finish(size_t first, Frontier& frontier,
                      const Visitor& after = {}) const;

  absl::StatusOr<Workload> Measure(const Sample& sample) const;

 private:
  const Network& network_;
  std::deque<Step> steps_;
};

}  // namespace quantd

#endif  // QUANTD_ENGINE_REFINE_STEPS_H_
