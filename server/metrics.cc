#include "server/metrics.h"

#include <algorithm>
#include <array>
#include <exception>
#include <utility>
#include <vector>

#include "absl/log/log.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/version.h"
#include "google/protobuf/util/time_util.h"
#include "server/errors.h"

namespace quantd {
namespace {

using prometheus::Histogram;

constexpr char kSucceeded[] = "succeeded";
constexpr char kRequirementMissed[] = "requirement_missed";
constexpr char kInvalid[] = "invalid";
constexpr char kFailed[] = "failed";
constexpr char kCancelled[] = "cancelled";

constexpr std::array kRefusals = {"queue_full", "too_many_calls",
                                  "memory_limit", "disk_full",
                                  "unauthenticated"};

const char* Outcome(const v1::Job& job) {
  if (job.state() == v1::JOB_STATE_CANCELLED) return kCancelled;
  if (job.state() == v1::JOB_STATE_COMPLETED) {
    return job.verdict().passed() ? kSucceeded : kRequirementMissed;
  }
  return absl::IsInvalidArgument(ToStatus(job.error())) ? kInvalid : kFailed;
}

Histogram::BucketBoundaries SecondsBuckets() {
  return {0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000, 3000, 10000};
}

class Page final : public prometheus::Collectable {
 public:
  Page(const prometheus::Registry& registry, std::function<void()> refresh)
      : registry_(registry), refresh_(std::move(refresh)) {}

  std::vector<prometheus::MetricFamily> Collect() const override {
    refresh_();
    return registry_.Collect();
  }

 private:
  const prometheus::Registry& registry_;
  const std::function<void()> refresh_;
};

}  // namespace

Metrics::Metrics()
    : queue_depth(AddGauge("quantd_queue_depth", "Jobs waiting for a worker.")),
      unfinished_jobs(AddGauge("quantd_unfinished_jobs",
                               "Jobs that are queued or running.")),
      workers(AddGauge("quantd_workers", "Workers in the pool.")),
      busy_workers(AddGauge("quantd_busy_workers", "Workers running a job.")),
      open_calls(AddGauge("quantd_open_calls", "Calls in progress.")),
      memory_reserved_bytes(AddGauge("quantd_memory_reserved_bytes",
                                     "The estimates of the running jobs.")),
      memory_budget_bytes(
          AddGauge("quantd_memory_budget_bytes", "What those may add up to.")),
      store_bytes(AddGauge("quantd_store_bytes",
                           "Blobs and uploads after the last collection.")),
      store_budget_bytes(
          AddGauge("quantd_store_budget_bytes", "The disk budget.")),
      disk_free_bytes(AddGauge("quantd_disk_free_bytes",
                               "Free space on the data folder's disk.")),
      gc_last_success(AddGauge("quantd_gc_last_success_timestamp_seconds",
                               "When the last garbage collection ended.")),
      gc_removed_bytes(AddCounters("quantd_gc_removed_bytes_total",
                                   "Blobs and uploads that were collected.")
                           .Add({})),
      worker_crashes(AddCounters("quantd_worker_crashes_total",
                                 "Worker processes that ended unasked.")
                         .Add({})),
      job_retries(AddCounters("quantd_job_retries_total",
                              "Starts of jobs that had started before.")
                      .Add({})),
      cache_hits(AddCounters("quantd_cache_hits_total",
                             "Jobs answered with an earlier result.")
                     .Add({})),
      queue_errors(AddCounters("quantd_queue_errors_total",
                               "Calls to SQLite or Temporal that failed.")
                       .Add({})),
      damaged_records(AddCounters("quantd_damaged_records_total",
                                  "Jobs whose record could not be read.")
                          .Add({})),
      damaged_blobs_(AddCounters("quantd_damaged_blobs_total",
                                 "Blobs that no longer matched their hash.")
                         .Add({})),
      store_errors_(
          AddCounters("quantd_store_errors_total",
                      "Requests to the bucket that failed after their retries.")
              .Add({})),
      store_requests_(AddCounters("quantd_store_requests_total",
                                  "Requests to the bucket, by method.")),
      confinement_(prometheus::BuildGauge()
                       .Name("quantd_worker_confinement")
                       .Help("1 if the mechanism confines workers.")
                       .Register(registry_)),
      jobs_(AddCounters("quantd_jobs_total",
                        "Jobs that have ended, by outcome.")),
      rpcs_(AddCounters("quantd_rpcs_total",
                        "Calls that have ended, by method and status code.")),
      refusals_(AddCounters("quantd_refusals_total",
                            "Calls that met a limit or had no valid token.")),
      stage_durations_(AddHistograms("quantd_stage_duration_seconds",
                                     "Time in each stage of completed jobs.")),
      queue_wait_(
          AddHistograms("quantd_queue_wait_seconds",
                        "Time from a job's submission to its first start.")
              .Add({}, SecondsBuckets())) {
  prometheus::BuildGauge()
      .Name("quantd_build_info")
      .Help("Always 1. The label gives the release.")
      .Register(registry_)
      .Add({{"version", std::string(Version())}})
      .Set(1);
  // A series must exist at 0 for rate() to see its first event.
  for (const char* outcome :
       {kSucceeded, kRequirementMissed, kInvalid, kFailed, kCancelled}) {
    jobs_.Add({{"outcome", outcome}});
  }
  for (const char* method : {"GET", "PUT", "LIST", "DELETE"}) {
    store_requests_.Add({{"method", method}});
  }
  for (const char* reason : kRefusals) refusals_.Add({{"reason", reason}});
  for (int stage = v1::Stage_MIN + 1; stage <= v1::Stage_MAX; ++stage) {
    StageDuration(static_cast<v1::Stage>(stage));
  }
}

absl::StatusOr<int> Metrics::Serve(const std::string& address,
                                   std::function<void()> refresh) {
  try {
    exposer_ = std::make_unique<prometheus::Exposer>(address);
  } catch (const std::exception&) {  // Its text only guesses at the cause too.
    return absl::UnavailableError(
        absl::StrCat("cannot serve metrics on ", address,
                     ": the port is taken, or the address is not this host's"));
  }
  page_ = std::make_shared<Page>(registry_, std::move(refresh));
  exposer_->RegisterCollectable(page_);
  return exposer_->GetListeningPorts().front();
}

void Metrics::JobStarted(const v1::Job& job) {
  if (job.attempts() > 1) return job_retries.Increment();
  queue_wait_.Observe(1e-6 *
                      google::protobuf::util::TimeUtil::DurationToMicroseconds(
                          job.start_time() - job.create_time()));
}

void Metrics::JobEnded(const v1::Job& job) {
  jobs_.Add({{"outcome", Outcome(job)}}).Increment();
  if (job.cached()) cache_hits.Increment();
}

void Metrics::RefusedAsInvalid() {
  jobs_.Add({{"outcome", kInvalid}}).Increment();
}

void Metrics::StagesRan(const v1::Report& report) {
  for (const v1::StageTime& time : report.stages()) {
    StageDuration(time.stage()).Observe(time.seconds());
  }
}

void Metrics::RpcEnded(std::string_view method, const absl::Status& status) {
  rpcs_
      .Add({{"method", std::string(method)},
            {"code", absl::StatusCodeToString(status.code())}})
      .Increment();
  const std::string reason = absl::IsUnauthenticated(status)
                                 ? "unauthenticated"
                                 : absl::AsciiStrToLower(ReasonOf(status));
  if (std::ranges::count(kRefusals, reason) > 0) {
    refusals_.Add({{"reason", reason}}).Increment();
  }
}

void Metrics::StoreRequested(std::string_view method, bool failed) {
  store_requests_.Add({{"method", std::string(method)}}).Increment();
  if (failed) store_errors_.Increment();
}

void Metrics::SetConfined(std::string_view mechanism, bool works) {
  confinement_.Add({{"mechanism", std::string(mechanism)}}).Set(works ? 1 : 0);
}

void Metrics::BlobDamaged(std::string_view path) {
  LOG(ERROR) << "dropped the damaged blob " << path;
  damaged_blobs_.Increment();
}

prometheus::Gauge& Metrics::AddGauge(const std::string& name,
                                     const std::string& help) {
  return prometheus::BuildGauge().Name(name).Help(help).Register(registry_).Add(
      {});
}

prometheus::Family<prometheus::Counter>& Metrics::AddCounters(
    const std::string& name, const std::string& help) {
  return prometheus::BuildCounter().Name(name).Help(help).Register(registry_);
}

prometheus::Family<Histogram>& Metrics::AddHistograms(const std::string& name,
                                                      const std::string& help) {
  return prometheus::BuildHistogram().Name(name).Help(help).Register(registry_);
}

Histogram& Metrics::StageDuration(v1::Stage stage) {
  const std::string label =
      absl::AsciiStrToLower(absl::StripPrefix(v1::Stage_Name(stage), "STAGE_"));
  return stage_durations_.Add({{"stage", label}}, SecondsBuckets());
}

}  // namespace quantd
