#include "server/worker/attempt.h"

#include <optional>
#include <system_error>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/report_words.h"
#include "server/errors.h"
#include "server/logging.h"
#include "server/store/await_store.h"
#include "server/store/blob_fields.h"
#include "server/store/folder_blobs.h"
#include "server/store/input_check.h"
#include "server/store/message_blobs.h"
#include "server/store/names.h"

namespace quantd {
namespace {

constexpr absl::Duration kProgressInterval = absl::Milliseconds(100);
constexpr absl::Duration kLogInterval = absl::Seconds(30);
// Each is a line in the job's record.
constexpr int kMostCheckpoints = 10'000;

// What the queue and the log hear of a running job's progress. Short steps come
// by the hundred, and each change of a record wakes all who watch it.
class PacedProgress {
 public:
  explicit PacedProgress(const JobRecord& job) : job_(job) {}

  // It is offered again at each poll, so the last of a burst is not lost.
  void Offer(const v1::Progress& progress) {
    const absl::Time now = absl::Now();
    if (progress.stage() == latest_.stage() && now < next_change_) return;
    latest_ = progress;
    next_change_ = now + kProgressInterval;
    if (now < next_log_ || progress.stage() == v1::STAGE_UNSPECIFIED) return;
    next_log_ = now + kLogInterval;
    LogJob(absl::LogSeverity::kInfo, job_.tenant(), job_.job().id(),
           absl::StrCat("job in ", StageName(progress.stage()),
                        StepWords(": ", progress, /*with_percent=*/true)));
  }

  const v1::Progress& latest() const { return latest_; }

 private:
  const JobRecord& job_;
  v1::Progress latest_;
  absl::Time next_change_;
  absl::Time next_log_ = absl::Now() + kLogInterval;
};

// Stores the files that a worker sends. The store checks each against its
// digest, so the worker need not be trusted.
class ChunkWriter {
 public:
  explicit ChunkWriter(const Attempt& attempt) : attempt_(attempt) {}

  absl::Status Write(const worker::Chunk& chunk) {
    ASSIGN_OR_RETURN(
        const BlobKey key,
        BlobKey::Parse(KeyOf(attempt_.job).tenant, chunk.digest()));
    if (key != finished_) {  // The store may have had it all along.
      pin_ = attempt_.store.PinLocally({&key, 1});
      ASSIGN_OR_RETURN(const uint64_t kept,
                       attempt_.store.Write(key, chunk.offset(), chunk.data()));
      if (kept == key.size()) finished_ = key;
    }
    if (!IsCheckpointName(chunk.checkpoint()) ||
        ++checkpoints_ > kMostCheckpoints) {
      return absl::OkStatus();
    }
    return attempt_.lifecycle.AddCheckpoint(attempt_.job, chunk.checkpoint(),
                                            key);
  }

 private:
  const Attempt& attempt_;
  std::optional<BlobKey> finished_;
  BlobStore::Pin pin_;
  int checkpoints_ = 0;
};

// One that is lost is only computed again.
absl::Status RestoreCheckpoints(const Attempt& attempt, KeepGoing keep_going) {
  for (const auto& [name, digest] : attempt.job.checkpoints()) {
    ASSIGN_OR_RETURN(const BlobKey key,
                     BlobKey::Parse(KeyOf(attempt.job).tenant, digest));
    const BlobStore::Pin pin = attempt.store.PinLocally({&key, 1});
    absl::Status fetched = attempt.store.Verify(key, keep_going);
    if (IsLost(fetched)) continue;
    RETURN_IF_ERROR(fetched);
    RETURN_IF_ERROR(CreateFolders(attempt.scratch_folder));
    std::error_code ignored;
    std::filesystem::copy_file(attempt.store.local().NameOf(key),
                               attempt.scratch_folder / name, ignored);
  }
  return absl::OkStatus();
}

// Stores the outcome, and gives the fields that SetResult takes.
absl::Status StoreOutcome(BlobStore& store, const Tenant& tenant,
                          server::Outcome& outcome, JobRecord& result) {
  result.Clear();
  std::vector<BlobGroup> groups;
  if (outcome.has_split()) groups = BlobGroups(*outcome.mutable_split());
  if (outcome.has_quantize()) groups = BlobGroups(*outcome.mutable_quantize());
  std::vector<BlobKey> outputs;
  for (const BlobGroup& group : groups) {
    for (const v1::Blob* blob : group) {
      ASSIGN_OR_RETURN(BlobKey key, BlobKey::Parse(tenant, blob->digest()));
      outputs.push_back(std::move(key));
      *result.add_outputs() = blob->digest();
    }
  }
  ASSIGN_OR_RETURN(const std::vector<BlobKey> absent, KeepAll(store, outputs));
  if (!absent.empty()) {
    return absl::InternalError(
        "the result was collected before it was whole; raise --gc-grace");
  }
  ASSIGN_OR_RETURN(const BlobKey key, PutMessage(store, tenant, outcome));
  *result.mutable_outcome() = key.ToDigest();
  v1::Verdict& verdict = *result.mutable_job()->mutable_verdict();
  verdict = outcome.quantize().report().verdict();
  verdict.clear_advice();
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<JobRecord> Attempt::Run() {
  const Tenant tenant = KeyOf(job).tenant;
  PacedProgress paced(job);
  const auto keep_going = [&] { return heartbeat(paced.latest()); };
  const auto patiently = [&](absl::FunctionRef<absl::Status()> call) {
    return AwaitStore(keep_going, call);
  };

  server::Work work;
  const absl::Status read =
      patiently([&] { return ReadMessage(store, tenant, job.work(), work); });
  if (IsLost(read)) {
    return DataDamaged(absl::StrCat("the job's request is lost: ",
                                    read.message(), "; submit the job again"));
  }
  RETURN_IF_ERROR(read);
  ASSIGN_OR_RETURN(const std::vector<BlobKey> inputs, InputsOf(tenant, work));
  const BlobStore::Pin pin = store.PinLocally(inputs);
  RETURN_IF_ERROR(
      patiently([&] { return VerifyInputs(store, inputs, keep_going); }));
  RETURN_IF_ERROR(
      patiently([&] { return RestoreCheckpoints(*this, keep_going); }));

  ChunkWriter writer(*this);
  absl::StatusOr<server::Outcome> outcome = worker.Run(
      tenant, work, Worker::Mode::kPerform,
      [&](const v1::Progress& progress) {
        paced.Offer(progress);
        return keep_going();
      },
      {scratch_folder, scratch_is_local, [&](const worker::Chunk& chunk) {
         return patiently([&] { return writer.Write(chunk); });
       }});
  // The worker reads its files again and again, for as long as it runs. A new
  // copy from a bucket would hide that it read a damaged one.
  RETURN_IF_ERROR(VerifyInputs(store.local(), inputs, keep_going));
  RETURN_IF_ERROR(outcome.status());
  metrics.StagesRan(outcome->quantize().report());
  JobRecord result;
  RETURN_IF_ERROR(
      patiently([&] { return StoreOutcome(store, tenant, *outcome, result); }));
  return result;
}

}  // namespace quantd
