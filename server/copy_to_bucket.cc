#include "server/copy_to_bucket.h"

#include <atomic>
#include <filesystem>
#include <memory>
#include <system_error>
#include <vector>

#include "absl/log/log.h"
#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "server/jobs/result_cache.h"
#include "server/jobs/sqlite_job_queue.h"
#include "server/jobs/stored_records.h"
#include "server/store/bucket.h"
#include "server/store/data_folder.h"
#include "server/store/folder_blobs.h"
#include "server/store/folder_objects.h"
#include "server/store/names.h"
#include "server/store/piece_store.h"

namespace quantd {
namespace {

namespace fs = std::filesystem;

constexpr size_t kCopiesAtOnce = 8;

absl::StatusOr<std::vector<JobRecord>> RecordsIn(const ServerOptions& options,
                                                 Metrics& metrics) {
  std::error_code error;
  if (fs::exists(options.data_folder / kJobDatabaseName, error)) {
    ASSIGN_OR_RETURN(const auto queue, OpenSqliteJobQueue(options, metrics));
    return queue->All();
  }
  return StoredRecords(*OpenFolderObjects(options.data_folder), metrics).All();
}

// `file` is blobs/TENANT/AB/SHA256 or uploads/TENANT/SHA256-SIZE.
absl::Status CopyBlob(const FolderBlobs& source, const StoredFile& file,
                      const PieceStore& target) {
  const std::string name = file.path.filename();
  const bool is_upload = IsUploadName(name);
  uint64_t size = file.size;
  if (is_upload && !absl::SimpleAtoi(name.substr(65), &size)) {
    return absl::OkStatus();
  }
  v1::Digest digest;
  digest.set_sha256(name.substr(0, 64));
  digest.set_size_bytes(size);
  const fs::path folder = file.path.parent_path();
  ASSIGN_OR_RETURN(
      const Tenant tenant,
      Tenant::Named(
          (is_upload ? folder : folder.parent_path()).filename().native()));
  ASSIGN_OR_RETURN(const BlobKey key, BlobKey::Parse(tenant, digest));
  ASSIGN_OR_RETURN(const uint64_t length,
                   is_upload ? source.UploadedBytes(key) : size);
  return target
      .Extend(key, length,
              [&](uint64_t offset, size_t count) {
                return source.ReadUpload(key, offset, count);
              })
      .status();
}

}  // namespace

absl::StatusOr<std::string> CopyToBucket(const ServerOptions& options) {
  ASSIGN_OR_RETURN(const UniqueFd lock,
                   OpenDataFolder(options.data_folder, FolderUse::kSource));
  ASSIGN_OR_RETURN(const std::unique_ptr<ObjectStore> bucket,
                   OpenBucket(options.copy_to, [](std::string_view, bool) {}));
  std::atomic<int> damaged = 0;

  // Blobs first, so that no record names one that is missing.
  const FolderBlobs source(options.data_folder);
  const PieceStore target(*bucket, {}, [](const std::string&) {});
  ASSIGN_OR_RETURN(const std::vector<StoredFile> files, source.List());
  RETURN_IF_ERROR(ForEachInParallel(
      files.size(), kCopiesAtOnce, Always, [&](size_t i, KeepGoing) {
        absl::Status status = CopyBlob(source, files[i], target);
        if (!IsLost(status)) return status;
        LOG(ERROR) << "not copied: " << status.message();
        ++damaged;
        return absl::OkStatus();
      }));
  const size_t blobs = files.size() - damaged;

  Metrics metrics;
  ASSIGN_OR_RETURN(std::vector<JobRecord> jobs, RecordsIn(options, metrics));
  damaged += std::erase_if(jobs, IsStandIn);
  StoredRecords records(*bucket, metrics);
  RETURN_IF_ERROR(ForEachInParallel(
      jobs.size(), kCopiesAtOnce, Always,
      [&](size_t i, KeepGoing) -> absl::Status {
        const JobRecord& job = jobs[i];
        RETURN_IF_ERROR(records.Add(job).status());
        if (job.cache_key().empty()) return absl::OkStatus();
        return bucket->Put(CacheEntryKey(job, job.cache_key()), job.job().id(),
                           ObjectStore::kAlways);
      }));
  return absl::StrFormat(
      "copied %d jobs and %d blobs to %s; %d damaged ones were left out",
      jobs.size(), blobs, options.copy_to, damaged.load());
}

}  // namespace quantd
