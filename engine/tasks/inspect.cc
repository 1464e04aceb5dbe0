#include "engine/tasks/tasks.h"

namespace quantd {

absl::StatusOr<v1::InspectModelResponse> InspectModel(
    const v1::InspectModelRequest&, const Host&) {
  return absl::UnimplementedError("InspectModel");
}

}  // namespace quantd
