#ifndef QUANTD_SERVER_FLAGS_H_
#define QUANTD_SERVER_FLAGS_H_

#include <variant>

#include "server/options.h"

namespace quantd {

inline constexpr int kExitBadUsage = 2;

// Reads the QUANTD_ variables and then the flags. After printing the help, the
// version or an error, gives the exit status in place of options.
std::variant<ServerOptions, int> ParseFlags(int argc, char** argv);

}  // namespace quantd

#endif  // QUANTD_SERVER_FLAGS_H_
