#include "server/jobs/intake.h"

#include <malloc.h>

#include <optional>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/random_name.h"
#include "common/sha256.h"
#include "server/errors.h"
#include "server/jobs/stand_ins.h"
#include "server/store/inline_blobs.h"
#include "server/store/input_check.h"
#include "server/store/message_blobs.h"
#include "server/wire_text.h"

namespace quantd {
namespace {

constexpr size_t kMaxRequestIdBytes = 256;
constexpr size_t kLargeRequestBytes = 4 << 20;
// A job repeats every check, so one that cannot be checked soon is let in.
constexpr absl::Duration kCheckPatience = absl::Seconds(30);

// Moves to the record what does not change the result.
absl::StatusOr<JobRecord> NewRecord(const Tenant& tenant, server::Work& work) {
  JobRecord record;
  record.set_tenant(tenant.name());
  record.set_incarnation(RandomName());
  record.set_hidden(!work.has_quantize());
  v1::Job& job = *record.mutable_job();
  job.set_id(RandomName());
  job.set_state(v1::JOB_STATE_QUEUED);
  if (!work.has_quantize()) return record;

  v1::QuantizeModelRequest& request = *work.mutable_quantize();
  if (request.request_id().size() > kMaxRequestIdBytes) {
    return absl::InvalidArgumentError(
        absl::StrCat("expected a request_id of at most ", kMaxRequestIdBytes,
                     " bytes, got ", request.request_id().size()));
  }
  if (!request.request_id().empty()) {
    // Repeats then meet at one key, whichever servers they reach.
    job.set_id(Sha256Hex(absl::StrCat(tenant.name(), "/", request.request_id()))
                   .substr(0, job.id().size()));
  }
  job.set_request_id(request.request_id());
  job.set_model_name(FitStatusMessage(
      request.has_folder() ? request.folder().name() : request.model().name()));
  if (request.has_max_inline_bytes()) {
    record.set_max_inline_bytes(request.max_inline_bytes());
  }
  request.clear_request_id();
  request.clear_max_inline_bytes();
  return record;
}

bool IsSameWork(const JobRecord& one, const JobRecord& other) {
  return one.work().sha256() == other.work().sha256();
}

}  // namespace

absl::StatusOr<JobRecord> Intake::Submit(const Tenant& tenant,
                                         server::Work work,
                                         StillWanted still_wanted) {
  ASSIGN_OR_RETURN(JobRecord record, NewRecord(tenant, work));
  RETURN_IF_ERROR(StoreBlobs(tenant, work));
  *record.mutable_work() = DigestOfMessage(tenant, work);

  absl::StatusOr<JobRecord> stored = FindEarlier(record, still_wanted);
  if (absl::IsNotFound(stored.status())) {
    stored = AddNew(record, work, still_wanted);
  } else if (stored.ok() && stored->job().state() == v1::JOB_STATE_QUEUED) {
    stored = queue_.Add(*stored);  // The first call may have died halfway.
  }
  if (!stored.ok() || IsSameWork(*stored, record)) return stored;
  return absl::AlreadyExistsError(
      absl::StrCat("request_id '", record.job().request_id(),
                   "' belongs to job ", record.job().id(),
                   ", which has another model, other data or other options"));
}

absl::StatusOr<server::Outcome> Intake::RunNow(const Tenant& tenant,
                                               server::Work work,
                                               StillWanted still_wanted) {
  RETURN_IF_ERROR(StoreBlobs(tenant, work));
  ASSIGN_OR_RETURN(const auto inputs, InputsOf(tenant, work));
  const BlobStore::Pin pin = store_.PinLocally(inputs);
  RETURN_IF_ERROR(VerifyInputs(store_, inputs, still_wanted));
  return light_worker_.Run(tenant, work, Worker::Mode::kPerform, still_wanted);
}

absl::Status Intake::StoreBlobs(const Tenant& tenant, server::Work& work) {
  if (closed_) return ShuttingDown();
  const bool large = work.ByteSizeLong() > kLargeRequestBytes;
  RETURN_IF_ERROR(SpillBlobs(store_, tenant, work));
  // Otherwise each thread's arena would keep the largest request that it saw.
  if (large) malloc_trim(0);
  return absl::OkStatus();
}

absl::StatusOr<JobRecord> Intake::FindEarlier(const JobRecord& record,
                                              StillWanted still_wanted) {
  ASSIGN_OR_RETURN(JobRecord earlier, queue_.Get(KeyOf(record)));
  if (!IsStandIn(earlier) && !IsSameWork(earlier, record)) return earlier;
  const std::string& reason = earlier.job().error().reason();
  if (reason != kBlobMissing && reason != kDataDamaged) {
    absl::Status result = KeepResult(store_, earlier, still_wanted);
    if (result.ok()) return earlier;
    if (!IsLost(result)) return result;
  }
  RETURN_IF_ERROR(queue_.Remove(earlier));
  return KeyOf(record).NotFound();
}

absl::StatusOr<JobRecord> Intake::AddNew(JobRecord record, server::Work& work,
                                         StillWanted still_wanted) {
  const Tenant tenant = KeyOf(record).tenant;
  *record.mutable_job()->mutable_create_time() = TimestampNow();
  if (const std::optional<JobRecord> earlier =
          cache_.Find(record, still_wanted)) {
    SetResult(record, *earlier);
    ASSIGN_OR_RETURN(record, lifecycle_.Accept(record));
    // The newer job is kept for longer.
    cache_.Remember(record, record.cache_key());
    return record;
  }
  RETURN_IF_ERROR(queue_.CheckRoom(tenant));
  // A private server has no queue to spare anyone.
  if (!options_.is_private) {
    ASSIGN_OR_RETURN(const auto inputs, InputsOf(tenant, work));
    const BlobStore::Pin pin = store_.PinLocally(inputs);
    // Now, while the client is there to send them again.
    RETURN_IF_ERROR(VerifyInputs(store_, inputs, still_wanted));
    ASSIGN_OR_RETURN(const uint64_t estimate,
                     Admit(tenant, work, still_wanted));
    RETURN_IF_ERROR(
        CheckMemoryEstimate(estimate, options_.pool.worker_memory_limit));
    record.mutable_job()->set_estimated_memory_bytes(estimate);
    // Marks the blobs as used again, since the check took time.
    RETURN_IF_ERROR(SpillBlobs(store_, tenant, work));
  }
  RETURN_IF_ERROR(PutMessage(store_, tenant, work).status());
  return lifecycle_.Accept(record);
}

absl::StatusOr<uint64_t> Intake::Admit(const Tenant& tenant,
                                       const server::Work& work,
                                       StillWanted still_wanted) {
  const absl::Time deadline = absl::Now() + kCheckPatience;
  const absl::StatusOr<server::Outcome> outcome = light_worker_.Run(
      tenant, work, Worker::Mode::kCheck,
      [&] { return still_wanted() && absl::Now() < deadline; });
  if (outcome.ok()) return outcome->memory_bytes();
  if (absl::IsInvalidArgument(outcome.status()) && work.has_quantize()) {
    metrics_.RefusedAsInvalid();
  }
  const bool undecided = absl::IsCancelled(outcome.status()) ||
                         ReasonOf(outcome.status()) == kWorkerCrashed;
  // Without an estimate, it counts as the most that a job may take.
  if (undecided && still_wanted()) return options_.pool.worker_memory_limit;
  return outcome.status();
}

}  // namespace quantd
