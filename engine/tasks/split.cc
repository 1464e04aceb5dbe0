#include "engine/tasks/tasks.h"

namespace quantd {

absl::StatusOr<std::vector<NamedModel>> SplitModel(const v1::SplitModelRequest&,
                                                   const Host&) {
  return absl::UnimplementedError("SplitModel");
}

}  // namespace quantd
