// The files of a quantized layout.
#ifndef QUANTD_ENGINE_LANGUAGE_DELIVERY_H_
#define QUANTD_ENGINE_LANGUAGE_DELIVERY_H_

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/language/matrices.h"
#include "engine/plan/scratch.h"

namespace quantd {

struct DeliveredPart {
  ModelFiles files;  // Its side file's location is that file's path too.
  Model outline;     // Without its constants.
};

struct DeliveredParts {
  uint64_t Bytes() const;

  std::vector<DeliveredPart> parts;  // As in the layout.
};

// A part that had a side file has one again, of the same name unless parts
// shared it. `halve` is as in WithBlocks.
absl::StatusOr<DeliveredParts> Deliver(const Layout& layout,
                                       std::span<const WeightMatrix> matrices,
                                       const Fitted& fitted, bool halve,
                                       const Scratch& scratch);

// The most bytes that those would have in these formats, with each matrix's
// input factors.
absl::StatusOr<uint64_t> DeliveredBytes(const Layout& layout,
                                        std::span<const WeightMatrix> matrices,
                                        const Formats& formats,
                                        std::span<const Tensor> factors,
                                        bool halve);

}  // namespace quantd

#endif  // QUANTD_ENGINE_LANGUAGE_DELIVERY_H_
