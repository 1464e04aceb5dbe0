#ifndef QUANTD_ENGINE_SEARCH_LADDER_H_
#define QUANTD_ENGINE_SEARCH_LADDER_H_

#include <cstddef>
#include <list>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/measure/evaluator.h"
#include "engine/methods/method.h"

namespace quantd {

// Chooses each layer's rung, by the noise and the time that are predicted.
class Ladder {
 public:
  // The evaluator's steps must outlive the result.
  static absl::StatusOr<Ladder> For(const Candidate& candidate,
                                    Evaluator& evaluator);

  struct Aim {
    double gain_db;
    size_t min_products;  // That must stay integer, or at least quantized.
    double min_share;     // Of the noise, for a move to be worth making.
    double most_time;     // As PredictedTime.
    bool is_required;     // Else it is only a goal.
    std::string_view reason;
    bool only_widens = false;  // Whether its one move is to kWideActivations.
  };
  // Moves up the layers that remove the most noise for their cost, until the
  // noise has fallen as far or no move is left. Returns whether any moved.
  bool Raise(const Aim& aim, Vetoes& vetoes) const;

  // By the layer's id: its share of the noise. That of a tensor between two
  // layers counts half for each.
  std::map<std::string, double> Shares(const Vetoes& vetoes) const;

 private:
  // A grid's noise is there for as long as one of its tensors is rounded, or
  // its layer quantized.
  struct Source {
    std::vector<std::string> tensors;
    std::vector<const Layer*> layers;  // Those to raise to be rid of it.
    double noise = 0;
    double dynamic_noise = 0;
    int weight_limit = 0;  // The one measured with, if it is for weights.
    int bits = 0;          // The same for tensors.
  };
  struct Prediction {
    std::vector<double> noises;  // By source.
    double noise = 0;
    double time = 0;
    double cost = 0;  // The time, and a price on size.
    size_t products = 0;
  };

  explicit Ladder(const Steps& steps)
      : network_(&steps.network()), work_(&steps.work()) {}

  bool Climb(const Aim& aim, Vetoes& vetoes) const;
  Prediction Predict(const Vetoes& vetoes) const;
  // Removes the first source from the list. In a large model, others of its
  // kind and about its noise join it.
  Source TakeAlike(std::list<size_t>& loudest, const Prediction& now) const;
  // The ways to lessen a source's noise.
  std::vector<Vetoes> Moves(const Source& source, const Aim& aim,
                            const Vetoes& vetoes) const;

  const Network* network_;
  const Workload* work_;
  std::vector<Source> sources_;
  bool counts_stored_weights_ = false;
};

// The integer products in a plan, or if it has none the quantized ones.
size_t CountProducts(const Network& network, const Plan& plan);

}  // namespace quantd

#endif  // QUANTD_ENGINE_SEARCH_LADDER_H_
