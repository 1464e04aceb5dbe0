#ifndef QUANTD_SERVER_WORKER_TURNS_H_
#define QUANTD_SERVER_WORKER_TURNS_H_

#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <memory>

#include "absl/base/thread_annotations.h"
#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"
#include "server/tenant.h"

namespace quantd {

// Shares out a capacity, such as bytes of memory. The tenant that was served
// longest ago goes next, and a small need never overtakes a large one.
// Thread-safe.
class Turns {
 public:
  // Holds its amount until it is destroyed.
  using Turn = std::unique_ptr<Turns, std::function<void(Turns*)>>;

  explicit Turns(uint64_t capacity) : free_(capacity) {}

  // `amount` is within the capacity. Null once `keep_waiting` is false.
  Turn Await(const Tenant& tenant, uint64_t amount,
             absl::FunctionRef<bool()> keep_waiting);

 private:
  using Waiters = std::list<Tenant>;

  Waiters::const_iterator Next() const ABSL_SHARED_LOCKS_REQUIRED(mutex_);

  absl::Mutex mutex_;
  uint64_t free_ ABSL_GUARDED_BY(mutex_);
  Waiters waiters_ ABSL_GUARDED_BY(mutex_);
  std::map<Tenant, uint64_t> last_turn_ ABSL_GUARDED_BY(mutex_);
  uint64_t turns_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace quantd

#endif  // QUANTD_SERVER_WORKER_TURNS_H_
