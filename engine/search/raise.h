// Mixed precision: finds the layers that remove the most noise for what they
// cost in float, the conversions around them included.
#ifndef QUANTD_ENGINE_SEARCH_RAISE_H_
#define QUANTD_ENGINE_SEARCH_RAISE_H_

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/measure/evaluator.h"
#include "engine/measure/steps.h"

namespace quantd {

class Raiser {
 public:
  // Measures the noise of each grid in a finished plan. The evaluator's steps
  // must outlive the result.
  static absl::StatusOr<Raiser> Measure(Evaluator& evaluator, const Plan& plan,
                                        const SampleSet& samples);

  struct Aim {
    double gain_db;
    size_t min_products;  // That must stay integer, or at least quantized.
    double min_share;     // Of the noise, for a move to be worth making.
    std::string_view reason;
  };

  // Adds vetoes until the predicted noise has fallen as far, or no move is
  // left. Returns whether it added any.
  bool Raise(const Aim& aim, Vetoes& vetoes) const;

 private:
  // A grid's noise is there for as long as one of its tensors is rounded, or
  // its layer quantized.
  struct Source {
    std::vector<std::string> tensors;
    std::vector<const Layer*> layers;  // Those to raise to be rid of it.
    int weight_limit = 0;  // The one measured with, if it is for weights.
    double noise = 0;
  };
  struct Prediction {
    std::vector<double> noises;  // By source.
    double noise = 0;
    double cost = 0;
    size_t products = 0;
  };

  explicit Raiser(const Steps& steps)
      : network_(&steps.network()), work_(&steps.work()) {}

  Prediction Predict(const Vetoes& vetoes) const;
  double Cost(const Plan& plan) const;
  Vetoes Without(const Source& source, std::string_view reason,
                 Vetoes vetoes) const;

  const Network* network_;
  const Workload* work_;
  std::vector<Source> sources_;
  bool counts_stored_weights_ = false;
};

// The integer products in a plan, or if it has none the quantized ones.
size_t CountProducts(const Network& network, const Plan& plan);

}  // namespace quantd

#endif  // QUANTD_ENGINE_SEARCH_RAISE_H_
