#ifndef QUANTD_ENGINE_LANGUAGE_FIT_BLOCKS_H_
#define QUANTD_ENGINE_LANGUAGE_FIT_BLOCKS_H_

#include <optional>
#include <span>

#include "absl/status/statusor.h"
#include "engine/language/influence.h"
#include "engine/language/matrices.h"

namespace quantd {

struct Fit {
  Fitted weights;
  // Those that an earlier attempt at the job had finished.
  size_t resumed_blocks = 0;
  // The matrices whose errors were made up for.
  size_t adaptively_rounded = 0;
};

// Takes the windows through the float model and the quantized one, block by
// block. Each matrix is fitted from the quantized model's inputs to the float
// model's outputs, and so makes up for the errors before it. Without windows,
// each is rounded on its own.
absl::StatusOr<Fit> FitBlocks(const Trunk& trunk,
                              std::span<const Window> windows,
                              std::span<const Influence> influences,
                              const Formats& formats, const Scratch& scratch,
                              const SampleRunner& runner);

// Fitted weights in a file, under the places of their matrices.
void AddWeights(size_t place, const BlockWeights& weights, TensorFile& file);
// Nothing unless the file has all of them, in that format.
std::optional<BlockWeights> FindWeights(const TensorFile& file, size_t place,
                                        const WeightMatrix& matrix,
                                        BlockFormat format);

}  // namespace quantd

#endif  // QUANTD_ENGINE_LANGUAGE_FIT_BLOCKS_H_
