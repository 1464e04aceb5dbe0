#ifndef QUANTD_ENGINE_MEASURE_ERROR_PROFILE_H_
#define QUANTD_ENGINE_MEASURE_ERROR_PROFILE_H_

#include <span>
#include <vector>

#include "engine/encoding/encoding.h"

namespace quantd {

// How much each magnitude of one tensor matters to the model's outputs, which
// predicts the noise of any grid for it.
class ErrorProfile {
 public:
  // Values past the extremes count as lying on them.
  explicit ErrorProfile(Bounds extremes);

  // For one sample: values with their gradients.
  void Add(std::span<const float> values, std::span<const float> gradients);
  // Ends that sample, and adds it to a total.
  void AddTo(ErrorProfile& total) const;

  // Noise over signal at the outputs, for a grid from `low` to `high`.
  double Noise(Bounds ends, double step) const;
  double Noise(const Encoding& grid) const;

 private:
  struct Bin {
    double squares = 0;  // Of the gradients.
    double sum = 0;      // Of the gradients of one sample.
    double moment = 0;   // Of those times their values.
    // If the range ended at the bin's inner edge: each sample's error, squared.
    double joint = 0;
  };

  double Centre(int bin) const { return (bin - zero_ + 0.5) * width_; }

  double width_;
  int zero_;  // The first bin of positive values.
  std::vector<Bin> bins_;
  int samples_ = 0;
};

}  // namespace quantd

#endif  // QUANTD_ENGINE_MEASURE_ERROR_PROFILE_H_
