#include "server/metrics.h"

#include <exception>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/version.h"
#include "google/protobuf/util/time_util.h"
#include "prometheus/text_serializer.h"
#include "quantd/v1/service.pb.h"

namespace quantd {
namespace {

using prometheus::Histogram;

constexpr char kSucceeded[] = "succeeded";
constexpr char kRequirementMissed[] = "requirement_missed";
constexpr char kInvalid[] = "invalid";
constexpr char kFailed[] = "failed";
constexpr char kCancelled[] = "cancelled";

const char* Outcome(const v1::Job& job) {
  if (job.state() == v1::JOB_STATE_CANCELLED) return kCancelled;
  if (job.state() == v1::JOB_STATE_COMPLETED) {
    return job.result().has_model() ? kSucceeded : kRequirementMissed;
  }
  const auto code = static_cast<absl::StatusCode>(job.error().code());
  return code == absl::StatusCode::kInvalidArgument ? kInvalid : kFailed;
}

Histogram::BucketBoundaries SecondsBuckets() {
  return {0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300, 1000, 3000, 10000};
}

template <typename Builder>
auto& Register(Builder builder, prometheus::Registry& registry,
               const std::string& name, const std::string& help) {
  return builder.Name(name).Help(help).Register(registry);
}

}  // namespace

Metrics::Metrics()
    : registry_(std::make_shared<prometheus::Registry>()),
      jobs_(Register(prometheus::BuildCounter(), *registry_,
                     "quantd_jobs_total", "Jobs that have ended, by outcome.")),
      rpcs_(Register(prometheus::BuildCounter(), *registry_,
                     "quantd_rpcs_total",
                     "Calls that have ended, by method and status code.")),
      stage_durations_(Register(prometheus::BuildHistogram(), *registry_,
                                "quantd_stage_duration_seconds",
                                "Time in each stage of completed jobs.")),
      queue_wait_(Register(prometheus::BuildHistogram(), *registry_,
                           "quantd_queue_wait_seconds",
                           "Time from a job's submission to its start.")
                      .Add({}, SecondsBuckets())),
      queue_depth_(Register(prometheus::BuildGauge(), *registry_,
                            "quantd_queue_depth", "Jobs waiting for a worker.")
                       .Add({})),
      workers_(Register(prometheus::BuildGauge(), *registry_, "quantd_workers",
                        "Workers in the pool.")
                   .Add({})),
      busy_workers_(Register(prometheus::BuildGauge(), *registry_,
                             "quantd_busy_workers", "Workers running a job.")
                        .Add({})),
      worker_crashes_(Register(prometheus::BuildCounter(), *registry_,
                               "quantd_worker_crashes_total",
                               "Worker processes that ended unasked.")
                          .Add({})) {
  Register(prometheus::BuildGauge(), *registry_, "quantd_build_info",
           "Always 1. The label gives the release.")
      .Add({{"version", std::string(Version())}})
      .Set(1);
  // A series must exist at 0 for rate() to see its first event.
  for (const char* outcome :
       {kSucceeded, kRequirementMissed, kInvalid, kFailed, kCancelled}) {
    jobs_.Add({{"outcome", outcome}});
  }
  for (int stage = v1::Stage_MIN + 1; stage <= v1::Stage_MAX; ++stage) {
    StageDuration(static_cast<v1::Stage>(stage));
  }
}

absl::StatusOr<int> Metrics::Serve(const std::string& address) {
  try {
    exposer_ = std::make_unique<prometheus::Exposer>(address);
  } catch (const std::exception&) {  // Its text only guesses at the cause too.
    return absl::UnavailableError(
        absl::StrCat("cannot serve metrics on ", address,
                     ": the port is taken, or the address is not this host's"));
  }
  exposer_->RegisterCollectable(registry_);
  return exposer_->GetListeningPorts().front();
}

std::string Metrics::ToText() const {
  return prometheus::TextSerializer().Serialize(registry_->Collect());
}

void Metrics::JobStarted(const v1::Job& job) {
  queue_wait_.Observe(1e-6 *
                      google::protobuf::util::TimeUtil::DurationToMicroseconds(
                          job.start_time() - job.create_time()));
}

void Metrics::JobEnded(const v1::Job& job) {
  jobs_.Add({{"outcome", Outcome(job)}}).Increment();
  for (const v1::StageTime& time : job.result().report().stages()) {
    StageDuration(time.stage()).Observe(time.seconds());
  }
}

void Metrics::RpcEnded(std::string_view method, absl::StatusCode code) {
  rpcs_
      .Add({{"method", std::string(method)},
            {"code", absl::StatusCodeToString(code)}})
      .Increment();
}

Histogram& Metrics::StageDuration(v1::Stage stage) {
  const std::string label =
      absl::AsciiStrToLower(absl::StripPrefix(v1::Stage_Name(stage), "STAGE_"));
  return stage_durations_.Add({{"stage", label}}, SecondsBuckets());
}

}  // namespace quantd
