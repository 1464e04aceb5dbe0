#include "engine/data/sample_runner.h"

#include <algorithm>
#include <exception>
#include <new>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"

namespace quantd {

absl::Status SampleRunner::ForEach(
    const SampleSet& samples,
    const std::function<absl::Status(const Sample&)>& work) const {
  return Run(samples, [&](const Sample& sample) -> absl::StatusOr<Commit> {
    RETURN_IF_ERROR(work(sample));
    return Commit([] {});
  });
}

absl::Status SampleRunner::Run(
    const SampleSet& samples,
    const std::function<absl::StatusOr<Commit>(const Sample&)>& work) const {
  const auto attempt = [&](size_t index) -> absl::StatusOr<Commit> {
    try {
      ASSIGN_OR_RETURN(const Sample sample, samples.Load(index));
      return work(sample);
    } catch (const std::bad_alloc&) {
      return absl::ResourceExhaustedError("out of memory");
    } catch (const std::exception& error) {
      // On this thread it would otherwise end the process without a word.
      return absl::InternalError(error.what());
    }
  };
  absl::Mutex mutex;
  size_t started = 0;
  size_t committed = 0;
  absl::Status status;
  const auto take_samples = [&] {
    const absl::MutexLock lock(mutex);
    while (status.ok() && started < samples.size()) {
      const size_t index = started++;
      mutex.unlock();
      const absl::StatusOr<Commit> commit = attempt(index);
      const auto is_next = [&] { return committed == index; };
      mutex.LockWhen(absl::Condition(&is_next));
      ++committed;
      if (!status.ok()) return;
      if (!commit.ok()) {
        status = absl::Status(commit.status().code(),
                              absl::StrCat(samples.NameOf(index), ": ",
                                           commit.status().message()));
        return;
      }
      (*commit)();
      if (on_progress_) on_progress_(committed, samples.size());
    }
  };
  {
    std::vector<std::jthread> others;
    while (others.size() + 1 < std::min<size_t>(threads_, samples.size())) {
      others.emplace_back(take_samples);
    }
    take_samples();
  }
  return status;
}

}  // namespace quantd
