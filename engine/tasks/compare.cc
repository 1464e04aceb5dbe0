#include "engine/tasks/tasks.h"

namespace quantd {

absl::StatusOr<v1::Report> CompareModels(const v1::CompareModelsRequest&,
                                         const Host&) {
  return absl::UnimplementedError("CompareModels");
}

}  // namespace quantd
