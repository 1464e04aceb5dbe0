// A matrix's rows in Eigen, whose header only a few files can afford.
#ifndef QUANTD_ENGINE_LANGUAGE_ROW_ARRAYS_H_
#define QUANTD_ENGINE_LANGUAGE_ROW_ARRAYS_H_

#include <cstdint>

#include "Eigen/Core"
#include "engine/runtime/sgemm.h"

namespace quantd {

using Row = Eigen::Map<Eigen::ArrayXf>;

inline Row RowOf(const Matrix& rows, int64_t row) {
  return {rows.row(row), rows.columns};
}

}  // namespace quantd

#endif  // QUANTD_ENGINE_LANGUAGE_ROW_ARRAYS_H_
