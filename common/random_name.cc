#include "common/random_name.h"

#include <random>

#include "absl/strings/str_format.h"

namespace quantd {

std::string RandomName() {
  std::random_device random;
  return absl::StrFormat("%08x%08x%08x%08x", random(), random(), random(),
                         random());
}

}  // namespace quantd
