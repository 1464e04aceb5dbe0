#include "server/jobs/collector.h"

#include <algorithm>
#include <map>
#include <sstream>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "server/errors.h"
#include "server/store/blob_fields.h"
#include "server/store/files.h"
#include "server/store/message_blobs.h"
#include "server/store/scratch_folders.h"

namespace quantd {
namespace {

namespace fs = std::filesystem;

constexpr char kSummaryName[] = "last-collection";

absl::Time EndTime(const JobRecord& record) {
  return ToTime(record.job().end_time());
}

// An unfinished job needs its inputs and checkpoints, and an ended one only its
// result.
absl::StatusOr<std::vector<BlobKey>> BlobsOf(const JobRecord& record,
                                             const BlobStore& store) {
  if (HasEnded(record)) return ResultBlobs(record);
  const Tenant tenant = KeyOf(record).tenant;
  std::vector<BlobKey> blobs;
  const auto add = [&](const v1::Digest& digest) -> absl::Status {
    ASSIGN_OR_RETURN(const BlobKey key, BlobKey::Parse(tenant, digest));
    blobs.push_back(key);
    return absl::OkStatus();
  };
  for (const auto& [name, digest] : record.checkpoints()) {
    RETURN_IF_ERROR(add(digest));
  }
  server::Work work;
  const absl::Status read = ReadMessage(store, tenant, record.work(), work);
  if (IsLost(read)) return blobs;  // The job will fail, and say so.
  RETURN_IF_ERROR(read);
  RETURN_IF_ERROR(add(record.work()));
  RETURN_IF_ERROR(
      ForEachBlob(work, [&](v1::Blob& blob) { return add(blob.digest()); }));
  return blobs;
}

// One pass over the store.
class Collector {
 public:
  Collector(const RetentionOptions& options, JobQueue& queue,
            const BlobStore& store, const absl::Notification& stop)
      : options_(options), queue_(queue), store_(store), stop_(stop) {}

  absl::Status Mark() {
    ASSIGN_OR_RETURN(jobs_, queue_.All());
    for (const JobRecord& job : jobs_) {
      ASSIGN_OR_RETURN(const std::vector<BlobKey> blobs, BlobsOf(job, store_));
      for (const BlobKey& blob : blobs) ++references_[store_.NameOf(blob)];
    }
    ASSIGN_OR_RETURN(files_, store_.List());
    for (const StoredFile& file : files_) kept_bytes_ += file.size;
    std::ranges::sort(files_, {}, &StoredFile::last_use);
    std::ranges::sort(jobs_, {}, EndTime);
    return absl::OkStatus();
  }

  absl::Status Sweep() {
    const absl::Time expired = std::min(now_ - options_.retention, cutoff());
    RETURN_IF_ERROR(RemoveJobs(
        [&](const JobRecord& job) {
          // Only its own call can want a hidden job.
          return EndTime(job) < (job.hidden() ? cutoff() : expired);
        },
        [](const fs::path&) {}));
    // Inputs go before results, since their owners can send them again.
    for (const StoredFile& file : files_) {
      if (stop_.HasBeenNotified()) return ShuttingDown();
      if (file.last_use < expired || IsOverBudget()) {
        RemoveIfUnreferenced(file.path);
      }
    }
    return RemoveJobs(
        [&](const JobRecord& job) {
          return IsOverBudget() && EndTime(job) < cutoff();
        },
        [&](const fs::path& blob) { RemoveIfUnreferenced(blob); });
  }

  absl::Time cutoff() const { return now_ - options_.grace; }
  const std::vector<JobRecord>& jobs() const { return jobs_; }
  uint64_t kept_bytes() const { return kept_bytes_; }
  uint64_t removed_bytes() const { return removed_bytes_; }

 private:
  bool IsOverBudget() const { return kept_bytes_ > options_.disk_budget; }

  absl::Status RemoveJobs(absl::FunctionRef<bool(const JobRecord&)> is_due,
                          absl::FunctionRef<void(const fs::path&)> on_release) {
    std::vector<JobRecord> kept;
    for (JobRecord& job : jobs_) {
      if (stop_.HasBeenNotified()) return ShuttingDown();
      // A job that cannot be removed, as on a full disk, keeps its blobs.
      if (!HasEnded(job) || !is_due(job) || !queue_.Remove(job).ok()) {
        kept.push_back(std::move(job));
        continue;
      }
      ASSIGN_OR_RETURN(const std::vector<BlobKey> blobs, ResultBlobs(job));
      for (const BlobKey& blob : blobs) {
        --references_[store_.NameOf(blob)];
        on_release(store_.NameOf(blob));
      }
    }
    jobs_ = std::move(kept);
    return absl::OkStatus();
  }

  void RemoveIfUnreferenced(const fs::path& path) {
    if (references_[path] > 0) return;
    const uint64_t size = store_.RemoveIfUnusedSince(path, cutoff());
    kept_bytes_ -= std::min(size, kept_bytes_);
    removed_bytes_ += size;
  }

  const RetentionOptions& options_;
  JobQueue& queue_;
  const BlobStore& store_;
  const absl::Notification& stop_;
  const absl::Time now_ = absl::Now();  // From before anything is read.
  std::vector<JobRecord> jobs_;
  std::vector<StoredFile> files_;
  std::map<fs::path, int> references_;
  uint64_t kept_bytes_ = 0;
  uint64_t removed_bytes_ = 0;
};

absl::Status RemoveOldDrafts(const fs::path& data_folder, absl::Time cutoff) {
  ASSIGN_OR_RETURN(const std::vector<fs::path> drafts,
                   ListNamed(DraftsFolder(data_folder), {IsId}));
  for (const fs::path& draft : drafts) {
    const std::optional<StoredFile> file = Stat(draft);
    if (file && file->last_use < cutoff) RemoveDraft(draft);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<uint64_t> CollectGarbage(const ServerOptions& options,
                                        JobQueue& queue,
                                        const ResultCache& cache,
                                        ObjectStore& objects,
                                        const BlobStore& store,
                                        const absl::Notification& stop) {
  const fs::path& folder = options.data_folder;
  // Before the jobs are read, so that each folder's job is among them.
  ASSIGN_OR_RETURN(std::vector<fs::path> scratch_folders,
                   ListScratchFolders(folder));
  if (!options.store.empty()) {
    scratch_folders.clear();  // Each is an attempt's own.
  }
  Collector collector(options.gc, queue, store, stop);
  RETURN_IF_ERROR(collector.Mark());
  for (const fs::path& scratch : scratch_folders) {
    if (std::ranges::none_of(collector.jobs(), [&](const JobRecord& job) {
          return !HasEnded(job) && job.incarnation() == scratch.filename();
        })) {
      RemoveScratchFolder(scratch);
    }
  }
  RETURN_IF_ERROR(collector.Sweep());
  RETURN_IF_ERROR(cache.Prune(collector.jobs(), collector.cutoff()));
  RETURN_IF_ERROR(RemoveOldDrafts(folder, absl::Now() - absl::Hours(1)));
  RETURN_IF_ERROR(objects.Put(kSummaryName,
                              absl::StrCat(absl::ToUnixSeconds(absl::Now()),
                                           " ", collector.kept_bytes(), "\n"),
                              ObjectStore::kAlways));
  return collector.removed_bytes();
}

absl::StatusOr<Collection> LastCollection(const ObjectStore& objects) {
  const absl::StatusOr<ObjectStore::Object> summary = objects.Get(kSummaryName);
  if (absl::IsNotFound(summary.status())) return Collection();
  RETURN_IF_ERROR(summary.status());
  Collection last;
  std::istringstream(summary->bytes) >> last.unix_seconds >> last.kept_bytes;
  return last;
}

}  // namespace quantd
