#ifndef QUANTD_SERVER_METRICS_H_
#define QUANTD_SERVER_METRICS_H_

#include <cstddef>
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
// names, which docs/operations.md lists. Thread-safe.
class Metrics {
 public:
  Metrics();

  // Serves /metrics at HOST:PORT from now on, and returns the port.
  absl::StatusOr<int> Serve(const std::string& address);

  // What a scrape would return.
  std::string ToText() const;

  void JobStarted(const v1::Job& job);
  void JobEnded(const v1::Job& job);
  void RpcEnded(std::string_view method, absl::StatusCode code);
  void SetQueueDepth(size_t jobs) { queue_depth_.Set(jobs); }
  void SetWorkers(int workers) { workers_.Set(workers); }
  void AddBusyWorkers(int change) { busy_workers_.Increment(change); }
  void WorkerCrashed() { worker_crashes_.Increment(); }

 private:
  prometheus::Histogram& StageDuration(v1::Stage stage);

  const std::shared_ptr<prometheus::Registry> registry_;
  prometheus::Family<prometheus::Counter>& jobs_;
  prometheus::Family<prometheus::Counter>& rpcs_;
  prometheus::Family<prometheus::Histogram>& stage_durations_;
  prometheus::Histogram& queue_wait_;
  prometheus::Gauge& queue_depth_;
  prometheus::Gauge& workers_;
  prometheus::Gauge& busy_workers_;
  prometheus::Counter& worker_crashes_;
  std::unique_ptr<prometheus::Exposer> exposer_;
};

}  // namespace quantd

#endif  // QUANTD_SERVER_METRICS_H_
