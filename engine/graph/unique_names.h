#ifndef QUANTD_ENGINE_GRAPH_UNIQUE_NAMES_H_
#define QUANTD_ENGINE_GRAPH_UNIQUE_NAMES_H_

#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"

namespace quantd {

// Hands out names that collide with none reserved or handed out before.
class UniqueNames {
 public:
  // Returns false if the name was taken already.
  bool Reserve(std::string_view name) {
    return last_suffix_.try_emplace(name, 1).second;
  }

  // The wanted name if it is free, and else that name with a number.
  std::string Make(std::string_view wanted) {
    std::string name(wanted);
    while (!Reserve(name)) {
      name = absl::StrCat(wanted, "_", ++last_suffix_[wanted]);
    }
    return name;
  }

 private:
  absl::flat_hash_map<std::string, int> last_suffix_;
};

}  // namespace quantd

#endif  // QUANTD_ENGINE_GRAPH_UNIQUE_NAMES_H_
