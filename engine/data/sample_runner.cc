#include "engine/data/sample_runner.h"

#include <algorithm>
#include <exception>
#include <new>
#include <thread>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "engine/runtime/draws.h"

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
  return RunInOrder(
      samples.size(), [&](size_t index) -> absl::StatusOr<Commit> {
        const absl::StatusOr<Sample> sample = samples.Load(index);
        if (sample.ok()) DrawFor(sample->seed);
        ASSIGN_OR_RETURN(Commit commit,
                         sample.ok() ? work(*sample) : sample.status(),
                         _.SetPrepend() << samples.NameOf(index) << ": ");
        return Commit([&, index, commit = std::move(commit)] {
          commit();
          if (on_progress_) on_progress_(index + 1, samples.size());
        });
      });
}

absl::Status SampleRunner::ForEachIndex(
    size_t count, const std::function<absl::Status(size_t)>& work) const {
  return RunInOrder(count, [&](size_t index) -> absl::StatusOr<Commit> {
    RETURN_IF_ERROR(work(index));
    return Commit([] {});
  });
}

absl::Status SampleRunner::CountEachIndex(
    size_t count, const std::function<absl::Status(size_t)>& work) const {
  return RunInOrder(count, [&](size_t index) -> absl::StatusOr<Commit> {
    RETURN_IF_ERROR(work(index));
    return Commit([&, index] { Report(index + 1, count); });
  });
}

absl::Status SampleRunner::RunInOrder(
    size_t count,
    const std::function<absl::StatusOr<Commit>(size_t)>& work) const {
  const auto attempt = [&](size_t index) -> absl::StatusOr<Commit> {
    try {
      return work(index);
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
  const auto take_work = [&] {
    const absl::MutexLock lock(mutex);
    while (status.ok() && started < count) {
      const size_t index = started++;
      mutex.unlock();
      const absl::StatusOr<Commit> commit = attempt(index);
      const auto is_next = [&] { return committed == index; };
      mutex.LockWhen(absl::Condition(&is_next));
      ++committed;
      if (!status.ok()) return;
      status = commit.status();
      if (!status.ok()) return;
      (*commit)();
    }
  };
  {
    std::vector<std::jthread> others;
    while (others.size() + 1 < std::min<size_t>(threads_, count)) {
      others.emplace_back(take_work);
    }
    take_work();
  }
  return status;
}

absl::StatusOr<Scores> ScoreSamples(const Criteria& criteria,
                                    const SampleSet& samples,
                                    const SampleRunner& runner,
                                    const RunSample& reference,
                                    const RunSample& candidate) {
  Scores total(criteria);
  RETURN_IF_ERROR(runner.MapReduce(
      samples,
      [&](const Sample& sample) -> absl::StatusOr<Scores> {
        ASSIGN_OR_RETURN(Outputs expected, reference(sample));
        ASSIGN_OR_RETURN(Outputs actual, candidate(sample));
        Scores scores(criteria);
        scores.Add({std::move(expected), std::move(actual), sample.inputs,
                    sample.labels, sample.index, samples.NameOf(sample.index)});
        return scores;
      },
      [&](const Scores& scores) { total.Merge(scores); }));
  return total;
}

}  // namespace quantd
