#include "server/jobs/local_dispatcher.h"

#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <set>
#include <utility>

namespace quantd {
namespace {

// A task's token is its tenant's name.
class LocalDispatcher final : public Dispatcher {
 public:
  absl::Status Start(const Tenant& tenant,
                     const std::string& activity_id) override {
    const std::scoped_lock lock(mutex_);
    if (open_.insert(activity_id).second) {
      waiting_[tenant.name()].push_back(activity_id);
      has_news_.notify_one();
    }
    return absl::OkStatus();
  }

  std::optional<Task> Poll(const std::stop_token& stop) override {
    std::unique_lock lock(mutex_);
    if (!has_news_.wait(lock, stop, [&] { return !waiting_.empty(); })) {
      return std::nullopt;
    }
    auto lane = waiting_.upper_bound(last_served_);
    if (lane == waiting_.end()) lane = waiting_.begin();
    last_served_ = lane->first;
    Task task = {std::move(lane->second.front()), lane->first};
    lane->second.pop_front();
    if (lane->second.empty()) waiting_.erase(lane);
    return task;
  }

  Standing Heartbeat(const Task&) override { return Standing::kHeld; }

  void Respond(const Task& task, Answer answer) override {
    const std::scoped_lock lock(mutex_);
    if (answer == Answer::kRetry) {
      waiting_[task.token].push_front(task.activity_id);
      has_news_.notify_one();
    } else {
      open_.erase(task.activity_id);
    }
  }

  // The worker learns it from the record.
  void RequestCancel(const std::string&) override {}

  void RunAlone(const std::stop_token&,
                absl::FunctionRef<void()> run) override {
    run();
  }

 private:
  std::mutex mutex_;
  std::condition_variable_any has_news_;
  std::set<std::string> open_;
  std::map<std::string, std::deque<std::string>> waiting_;  // None is empty.
  std::string last_served_;
};

}  // namespace

std::unique_ptr<Dispatcher> MakeLocalDispatcher() {
  return std::make_unique<LocalDispatcher>();
}

}  // namespace quantd
