#include "common/version.h"

#include <string_view>

namespace quantd {

std::string_view Version() { return QUANTD_VERSION; }

}  // namespace quantd
