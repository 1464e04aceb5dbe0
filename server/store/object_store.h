#ifndef QUANTD_SERVER_STORE_OBJECT_STORE_H_
#define QUANTD_SERVER_STORE_OBJECT_STORE_H_

#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace quantd {

// Objects by key, in a folder or a bucket that many servers may share. An
// object is never empty, and fits in memory. A change is durable, and seen by
// all, when its call returns. After Unavailable it may or may not have been
// made. Thread-safe.
class ObjectStore {
 public:
  struct Object {
    std::string bytes;
    std::string version;  // Changes with the bytes.
    absl::Time modified;
  };
  struct Entry {
    std::string key;
    uint64_t size = 0;
    absl::Time modified;
    std::string version;  // Empty where only Get can tell.
  };
  // The version that the object must have, or kAbsent. Otherwise the call is
  // Aborted, and changes nothing.
  using Condition = std::optional<std::string_view>;
  static constexpr Condition kAbsent = "";
  static constexpr Condition kAlways = std::nullopt;
  static constexpr size_t kAll = std::numeric_limits<size_t>::max();

  virtual ~ObjectStore() = default;

  // NotFound if it is absent, and DataLoss if it cannot be read.
  virtual absl::StatusOr<Object> Get(const std::string& key) const = 0;

  // A failed condition may pass for success if the object has these very bytes.
  virtual absl::Status Put(const std::string& key, std::string_view bytes,
                           Condition condition) = 0;

  // Without a condition, an absent object is no error.
  virtual absl::Status Delete(const std::string& key, Condition condition) = 0;

  // The first keys in byte order that begin with `folder`, which ends in "/" or
  // is empty, and come after `after`. Fewer than `limit` means that there are
  // no more.
  virtual absl::StatusOr<std::vector<Entry>> List(const std::string& folder,
                                                  const std::string& after,
                                                  size_t limit) const = 0;

  absl::StatusOr<std::vector<Entry>> ListAll(const std::string& folder) const {
    return List(folder, "", kAll);
  }
};

inline absl::Status ConditionFailed(const std::string& key) {
  return absl::AbortedError(key + " has changed");
}

// Repeats a read and a conditional write until no other writer comes between.
template <typename Function>
auto UntilUncontested(Function attempt) -> decltype(attempt()) {
  for (int tries = 0; tries < 100; ++tries) {
    auto result = attempt();
    if constexpr (std::is_same_v<decltype(result), absl::Status>) {
      if (!absl::IsAborted(result)) return result;
    } else if (!absl::IsAborted(result.status())) {
      return result;
    }
  }
  return absl::UnavailableError("too many servers change one object at once");
}

}  // namespace quantd

#endif  // QUANTD_SERVER_STORE_OBJECT_STORE_H_
