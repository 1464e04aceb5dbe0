// Runs a quantized layout beside its original in stock ONNX Runtime.
#ifndef QUANTD_ENGINE_LANGUAGE_JUDGE_H_
#define QUANTD_ENGINE_LANGUAGE_JUDGE_H_

#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/data/sample_runner.h"
#include "engine/language/delivery.h"
#include "engine/language/generator.h"
#include "engine/language/vocabulary.h"
#include "engine/metrics/scores.h"

namespace quantd {

class Judge {
 public:
  // The arguments must outlive it.
  Judge(const Layout& layout, const DeliveredParts& delivered,
        const SampleRunner& runner);

  // As Scores::ShortfallDb, along the usual route.
  absl::StatusOr<double> ShortfallDb(std::span<const Window> windows,
                                     size_t others,
                                     const v1::Options& options) const;

  // Adds the figures, the latency, the continuations and the verdict to a
  // report that has the options, the sizes and the samples. Every route must
  // pass.
  absl::Status Conclude(std::span<const Window> windows,
                        const Vocabulary& vocabulary, v1::Report& report) const;

 private:
  struct Pair {
    Generator original;
    Generator quantized;
  };

  absl::StatusOr<Pair> Load(const Route& route) const;
  absl::StatusOr<Criteria> CriteriaFor(const Pair& pair, const Window& window,
                                       bool are_random,
                                       const v1::Options& options) const;
  absl::StatusOr<Scores> Score(const Pair& pair,
                               std::span<const Window> windows,
                               const Criteria& criteria) const;
  absl::Status AddLatency(const Pair& pair, const Window& window,
                          std::vector<Figure>& costs, v1::Report& report) const;
  absl::Status AddContinuations(const Pair& pair,
                                std::span<const Window> windows,
                                const Vocabulary& vocabulary,
                                v1::Report& report) const;

  const Layout& layout_;
  const DeliveredParts& delivered_;
  SampleRunner runner_;
};

}  // namespace quantd

#endif  // QUANTD_ENGINE_LANGUAGE_JUDGE_H_
