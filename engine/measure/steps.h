// The float model as a list of steps that run one at a time, so that many
// samples can go through it side by side, and a run can be changed midway.
#ifndef QUANTD_ENGINE_MEASURE_STEPS_H_
#define QUANTD_ENGINE_MEASURE_STEPS_H_

#include <cstdint>
#include <deque>
#include <functional>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "engine/data/sample_set.h"
#include "engine/network/network.h"
#include "engine/runtime/executor.h"
#include "engine/runtime/stock_model.h"

namespace quantd {

// The values of one sample that later steps still need.
using Frontier = absl::flat_hash_map<std::string, Value>;

// A part of a model, float or quantized.
class Piece {
 public:
  // `inner` are values inside it that a run can show.
  explicit Piece(Model model,
                 const absl::flat_hash_set<std::string>& inner = {})
      : model_(std::move(model)), executor_(model_, inner) {}

  const Model& model() const { return model_; }
  // Reads its inputs from the frontier, and adds its outputs.
  absl::Status Run(Frontier& frontier, bool shows_inner = false) const;

 private:
  Model model_;
  Executor executor_;
};

// A layer of the main graph, or a node that is in no layer.
struct Step {
  Step(const Node& node, const Layer* layer, Model model);

  void Expire(Frontier& frontier) const;

  const Node& node;
  const Layer* layer;  // Or null.
  Piece floats;
  std::vector<std::string> expiring;  // What no later step reads.
};

// What the steps take for one sample.
struct Workload {
  double AllMultiplications() const {
    return std::reduce(multiplications.begin(), multiplications.end());
  }

  // 0 for a value inside a subgraph.
  double ElementsOf(const std::string& value) const {
    const auto found = elements.find(value);
    return found == elements.end() ? 0 : found->second;
  }

  std::vector<size_t> frontier_bytes;  // By step, with its outputs.
  absl::flat_hash_map<std::string, double> elements;  // By value.
  std::vector<double> multiplications;                // By layer.
};

class Steps {
 public:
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

  absl::Status MeasureWork(const Sample& sample);
  const Workload& work() const { return work_; }

 private:
  const Network& network_;
  std::deque<Step> steps_;
  Workload work_;
};

}  // namespace quantd

#endif  // QUANTD_ENGINE_MEASURE_STEPS_H_
