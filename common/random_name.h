#ifndef QUANTD_COMMON_RANDOM_NAME_H_
#define QUANTD_COMMON_RANDOM_NAME_H_

#include <string>

namespace quantd {

// 128 random bits in hexadecimal.
std::string RandomName();

}  // namespace quantd

#endif  // QUANTD_COMMON_RANDOM_NAME_H_
