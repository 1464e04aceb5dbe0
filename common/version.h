#ifndef QUANTD_COMMON_VERSION_H_
#define QUANTD_COMMON_VERSION_H_

#include <string_view>

namespace quantd {

// The release, such as "1.2.0".
std::string_view Version();

}  // namespace quantd

#endif  // QUANTD_COMMON_VERSION_H_
