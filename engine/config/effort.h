#ifndef QUANTD_ENGINE_CONFIG_EFFORT_H_
#define QUANTD_ENGINE_CONFIG_EFFORT_H_

#include <cstddef>
#include <cstdint>

#include "quantd/v1/options.pb.h"

namespace quantd {

// Past this size, no work that copies the weights is done unless it is asked
// for.
inline constexpr uint64_t kLargeWeightBytes = uint64_t{1} << 30;

// How much a preset spends on refinement. None of it grows with the samples.
struct Effort {
  size_t channel_samples = 64;
  // For refining weights: samples side by side. They take no more memory than
  // `widest_samples` do where activations are largest, nor than `walk_bytes`.
  size_t walk_samples = 64;
  size_t widest_samples = 20;
  size_t walk_bytes = 128 << 20;
  // The patches that one layer is fitted to, and their elements.
  int64_t rows = 4096;
  int64_t patch_elements = 4 << 20;
  // How many weights of a sum make up for each other's errors together.
  int64_t block = 256;
  // For trying whole plans.
  size_t probe_samples = 64;
  // For measuring what each rounding does to the outputs, and for trying a
  // method: samples, and the multiplications that they may take in the float
  // model.
  size_t noise_samples = 64;
  double noise_multiplications = 1e11;
};

inline Effort EffortFor(const v1::Options& options) {
  if (options.preset() == v1::PRESET_FAST && !options.equalize()) {
    return {.channel_samples = 32};
  }
  if (options.preset() != v1::PRESET_BEST) return {};
  return {.channel_samples = 512,
          .walk_samples = 256,
          .widest_samples = 256,
          .walk_bytes = 1024 << 20,
          .rows = 16384,
          .patch_elements = 48 << 20,
          .block = 1024,
          .probe_samples = 256,
          .noise_samples = 256,
          .noise_multiplications = 2e12};
}

}  // namespace quantd

#endif  // QUANTD_ENGINE_CONFIG_EFFORT_H_
