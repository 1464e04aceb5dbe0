#ifndef QUANTD_SERVER_METRICS_H_
#define QUANTD_SERVER_METRICS_H_

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "prometheus/counter.h"
#include "prometheus/exposer.h"
#include "prometheus/family.h"
#include "prometheus/gauge.h"
#include "prometheus/histogram.h"
#include "prometheus/registry.h"
#include "quantd/v1/service.pb.h"

namespace quantd {

// Everything that the server measures. Dashboards and alerts depend on the
// names, which docs/reference/server.md lists. No label names a tenant.
// Thread-safe.
class Metrics {
 private:
  prometheus::Registry registry_;  // First, since the other members live in it.

 public:
  Metrics();

  // Serves /metrics at HOST:PORT, and returns the port. `refresh` runs before
  // each scrape, until StopServing.
  absl::StatusOr<int> Serve(const std::string& address,
                            std::function<void()> refresh);
  void StopServing() { exposer_.reset(); }

  void JobStarted(const v1::Job& job);
  void JobEnded(const v1::Job& job);
  // Counts as a job that ended so, as it would have without the check.
  void RefusedAsInvalid();
  void StagesRan(const v1::Report& report);
  void RpcEnded(std::string_view method, const absl::Status& status);
  void StoreRequested(std::string_view method, bool failed);
  void SetConfined(std::string_view mechanism, bool works);
  // Logs it too.
  void BlobDamaged(std::string_view path);

  prometheus::Gauge& queue_depth;
  prometheus::Gauge& unfinished_jobs;
  prometheus::Gauge& workers;
  prometheus::Gauge& busy_workers;
  prometheus::Gauge& open_calls;
  prometheus::Gauge& memory_reserved_bytes;
  prometheus::Gauge& memory_budget_bytes;
  prometheus::Gauge& store_bytes;
  prometheus::Gauge& store_budget_bytes;
  prometheus::Gauge& disk_free_bytes;
  prometheus::Gauge& gc_last_success;
  prometheus::Counter& gc_removed_bytes;
  prometheus::Counter& worker_crashes;
  prometheus::Counter& job_retries;
  prometheus::Counter& cache_hits;
  prometheus::Counter& queue_errors;
  prometheus::Counter& damaged_records;

 private:
  prometheus::Gauge& AddGauge(const std::string& name, const std::string& help);
  prometheus::Family<prometheus::Counter>& AddCounters(const std::string& name,
                                                       const std::string& help);
  prometheus::Family<prometheus::Histogram>& AddHistograms(
      const std::string& name, const std::string& help);
  prometheus::Histogram& StageDuration(v1::Stage stage);

  prometheus::Counter& damaged_blobs_;
  prometheus::Counter& store_errors_;
  prometheus::Family<prometheus::Counter>& store_requests_;
  prometheus::Family<prometheus::Gauge>& confinement_;
  prometheus::Family<prometheus::Counter>& jobs_;
  prometheus::Family<prometheus::Counter>& rpcs_;
  prometheus::Family<prometheus::Counter>& refusals_;
  prometheus::Family<prometheus::Histogram>& stage_durations_;
  prometheus::Histogram& queue_wait_;
  std::shared_ptr<prometheus::Collectable> page_;
  std::unique_ptr<prometheus::Exposer> exposer_;
};

}  // namespace quantd

#endif  // QUANTD_SERVER_METRICS_H_
