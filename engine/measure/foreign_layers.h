#ifndef QUANTD_ENGINE_MEASURE_FOREIGN_LAYERS_H_
#define QUANTD_ENGINE_MEASURE_FOREIGN_LAYERS_H_

#include "engine/data/sample_runner.h"
#include "engine/graph/model.h"
#include "quantd/v1/report.pb.h"

namespace quantd {

// Adds a row for each convolution and matrix product of a model that any tool
// may have made from `reference`. Where the tool kept a tensor's name, the row
// has the error so far. Both models are as imported.
void AnalyseForeignLayers(const Model& reference, const Model& candidate,
                          const SampleSet& samples, const SampleRunner& runner,
                          v1::Report& report);

}  // namespace quantd

#endif  // QUANTD_ENGINE_MEASURE_FOREIGN_LAYERS_H_
