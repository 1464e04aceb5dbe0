// Which format each matrix gets.
#ifndef QUANTD_ENGINE_LANGUAGE_RUNGS_H_
#define QUANTD_ENGINE_LANGUAGE_RUNGS_H_

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/language/influence.h"
#include "quantd/v1/options.pb.h"

namespace quantd {

// The formats that the options leave a matrix, the finest last.
struct Rungs {
  std::vector<BlockFormat> formats;
  std::string reason;  // Why there are none.
};

// Refuses an option that names no node, or asks for what the kernel lacks.
absl::StatusOr<std::vector<Rungs>> RungsOf(
    const Layout& layout, std::span<const WeightMatrix> matrices,
    const v1::Options& options);
// Takes away those of a matrix whose weights no scale can span.
absl::Status KeepExtremesFloat(std::span<const WeightMatrix> matrices,
                               const SampleRunner& runner,
                               std::span<Rungs> rungs);

// Of the weights alone, in all the files that hold them.
uint64_t WeightBytes(std::span<const WeightMatrix> matrices,
                     const Formats& formats);
double PredictedLoss(std::span<const Influence> influences,
                     const Formats& formats);

// Each matrix in the finest of its formats that has at most so many bits, or
// else in its finest.
Formats FinestFormats(std::span<const Rungs> rungs, int most_bits = 8);

// From the smallest formats, takes the steps that remove the most loss for
// their bytes, until the loss is low enough or no step fits. A matrix of
// unknown influence has its finest, if there are influences at all.
Formats Climb(std::span<const WeightMatrix> matrices,
              std::span<const Rungs> rungs,
              std::span<const Influence> influences, uint64_t most_bytes,
              double enough_loss = 0);

}  // namespace quantd

#endif  // QUANTD_ENGINE_LANGUAGE_RUNGS_H_
