#ifndef QUANTD_ENGINE_LANGUAGE_TRUNK_H_
#define QUANTD_ENGINE_LANGUAGE_TRUNK_H_

#include <list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "engine/language/matrices.h"
#include "engine/language/window.h"
#include "engine/runtime/ort_kernel.h"

namespace quantd {

// The encoder and the decoder's first step as one list of nodes, from a window
// to its logits. It runs in float32, one node at a time, so that a caller can
// hold many windows at one place. Thread-safe.
class Trunk {
 public:
  // The values that are still to be read, by their numbers.
  using Values = absl::flat_hash_map<int, Value>;
  static constexpr int kAbsent = -1;

  struct Step {
    const Node* node;
    std::vector<int> inputs;  // Its captures come last.
    std::vector<int> outputs;
    std::vector<int> expired;        // Those that no later step reads.
    std::unique_ptr<Kernel> kernel;  // Null if it reads a matrix.
    std::optional<size_t> matrix;
    bool is_lookup = false;
  };

  // Matrices that are fitted together, since they first multiply one value. A
  // table that is only looked up in has a site of its own, without an input.
  struct Site {
    std::vector<size_t> matrices;
    size_t step;
    size_t first_use;  // Earlier than `step` for a tied table.
    int input = kAbsent;
    int residual = kAbsent;  // What the product of a lone matrix is added to.
  };

  // A layer of a transformer: steps up to the next block's, and their sites.
  struct Block {
    size_t first_step;
    size_t end_step;
    size_t first_site;
    size_t end_site;
  };

  // The arguments must outlive it.
  Trunk(const Layout& layout, std::span<const WeightMatrix> matrices);
  Trunk(const Trunk&) = delete;

  std::span<const WeightMatrix> matrices() const { return matrices_; }
  const std::vector<Step>& steps() const { return steps_; }
  const std::vector<Site>& sites() const { return sites_; }
  const std::vector<Block>& blocks() const { return blocks_; }
  int logits() const { return logits_; }
  // Whether rounding a matrix can change the value.
  bool IsDisturbed(int value) const {
    return value != kAbsent && disturbed_[value];
  }

  absl::StatusOr<Values> Start(const Window& window) const;
  std::vector<Value> Read(std::span<const int> numbers,
                          const Values& values) const;
  // `fitted`, if given, stands for the step's matrix.
  absl::StatusOr<std::vector<Value>> Run(
      const Step& step, std::span<const Value> inputs,
      const BlockWeights* fitted = nullptr) const;
  // Adds a step's outputs, and with `expire` drops what is no longer needed.
  static void Keep(const Step& step, std::vector<Value> outputs, bool expire,
                   Values& values);

 private:
  using Numbers = absl::flat_hash_map<std::string, int>;

  Model& Prepare(size_t part, std::span<const std::string> wanted);
  // `numbers` has those inputs that an earlier part gives.
  void AddSteps(const Model& model, Numbers& numbers);
  void FindExpiries();
  void FindSites();
  int ResidualOf(size_t step) const;
  void FindBlocks();

  const Layout& layout_;
  std::span<const WeightMatrix> matrices_;
  std::list<Model> models_;
  SessionCache sessions_;
  std::vector<Step> steps_;
  std::vector<Site> sites_;
  std::vector<Block> blocks_;
  Values constants_;
  std::vector<bool> disturbed_;  // For every value.
  std::vector<int> encoder_inputs_;
  std::vector<int> decoder_inputs_;
  int logits_ = kAbsent;
};

}  // namespace quantd

#endif  // QUANTD_ENGINE_LANGUAGE_TRUNK_H_
