// How much the rounding of each matrix moves the next token's probabilities.
#ifndef QUANTD_ENGINE_LANGUAGE_INFLUENCE_H_
#define QUANTD_ENGINE_LANGUAGE_INFLUENCE_H_

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/data/sample_runner.h"
#include "engine/language/trunk.h"
#include "engine/plan/scratch.h"

namespace quantd {

inline constexpr auto kBlockFormats = std::to_array<BlockFormat>({{4, 16},
                                                                  {4, 32},
                                                                  {4, 64},
                                                                  {4, 128},
                                                                  {4, 256},
                                                                  {8, 16},
                                                                  {8, 32},
                                                                  {8, 64},
                                                                  {8, 128},
                                                                  {8, 256}});

// Of one matrix. All are empty for one that the trunk does not reach.
struct Influence {
  bool is_known() const { return losses.rank() > 0; }
  // About the KL divergence that it would add.
  double LossIn(BlockFormat format) const;
  // As float16. Ones, if unknown.
  Tensor FactorsFor(BlockFormat format, int64_t inputs) const;

  Tensor losses;    // For each of kBlockFormats.
  Tensor factors;   // [2, inputs], for 4 and for 8 bits.
  Tensor energies;  // Of each input channel.
  // For a table that is also multiplied by: what an error in a row costs where
  // the row is looked up, as a matrix that adds to the mean of x x' over the
  // inputs of its product.
  Tensor lookup_gram;
};

// Carries noise like that of the next token's Fisher information back through
// the trunk. Without `smooth`, the factors are ones.
absl::StatusOr<std::vector<Influence>> MeasureInfluence(
    const Trunk& trunk, std::span<const Window> windows, bool smooth,
    const Scratch& scratch, const SampleRunner& runner);

}  // namespace quantd

#endif  // QUANTD_ENGINE_LANGUAGE_INFLUENCE_H_
