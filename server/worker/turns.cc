#include "server/worker/turns.h"

#include <algorithm>

#include "absl/time/time.h"

namespace quantd {

Turns::Turn Turns::Await(const Tenant& tenant, uint64_t amount,
                         absl::FunctionRef<bool()> keep_waiting) {
  const absl::MutexLock lock(mutex_);
  last_turn_.try_emplace(tenant, 0);
  const auto waiter = waiters_.insert(waiters_.end(), tenant);
  const auto ready = [&]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return amount <= free_ && Next() == waiter;
  };
  bool wanted = true;
  while (wanted && !mutex_.AwaitWithTimeout(absl::Condition(&ready),
                                            absl::Milliseconds(50))) {
    mutex_.unlock();
    wanted = keep_waiting();
    mutex_.lock();
  }
  waiters_.erase(waiter);
  if (!wanted) return nullptr;
  free_ -= amount;
  last_turn_[tenant] = ++turns_;
  return {this, [amount](Turns* turns) {
            const absl::MutexLock relock(turns->mutex_);
            turns->free_ += amount;
          }};
}

Turns::Waiters::const_iterator Turns::Next() const {
  return std::ranges::min_element(
      waiters_, {},
      [this](const Tenant& tenant)
          ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return last_turn_.at(tenant); });
}

}  // namespace quantd
