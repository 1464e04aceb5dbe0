#ifndef QUANTD_ENGINE_LANGUAGE_CORPUS_H_
#define QUANTD_ENGINE_LANGUAGE_CORPUS_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/data/sample_runner.h"
#include "engine/language/layout.h"
#include "engine/language/window.h"
#include "quantd/v1/tasks.pb.h"

namespace quantd {

// A job's windows, all with their tokens.
struct Corpus {
  std::vector<Window> calibration;
  std::vector<Window> evaluation;
  v1::EvaluationSource evaluation_source;
  std::vector<std::string> warnings;
};

// The windows as they were given. Refuses a request whose batches do not fit,
// or that lacks those it needs.
absl::StatusOr<Corpus> ReadCorpus(const v1::QuantizeModelRequest& request,
                                  const Layout& layout,
                                  const BlobOpener& open_blob);

// Takes calibration windows up to that cost, and holds out an eighth unless
// there are evaluation batches. The float model writes what is missing: a
// decoder's text, or its answer to each input of an encoder.
absl::StatusOr<Corpus> MakeCorpus(const v1::QuantizeModelRequest& request,
                                  const Layout& layout, int64_t cost,
                                  const BlobOpener& open_blob,
                                  const SampleRunner& runner);

}  // namespace quantd

#endif  // QUANTD_ENGINE_LANGUAGE_CORPUS_H_
