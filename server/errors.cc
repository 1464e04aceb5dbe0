#include "server/errors.h"

#include "absl/strings/cord.h"
#include "server/wire_text.h"

namespace quantd {
namespace {

constexpr std::string_view kReasonPayload = "quantd/reason";

}  // namespace

absl::Status WithReason(std::string_view reason, absl::Status status) {
  if (!reason.empty()) status.SetPayload(kReasonPayload, absl::Cord(reason));
  return status;
}

std::string ReasonOf(const absl::Status& status) {
  return std::string(status.GetPayload(kReasonPayload).value_or(absl::Cord()));
}

v1::JobError ToJobError(const absl::Status& status) {
  v1::JobError error;
  error.set_code(status.raw_code());
  error.set_message(FitStatusMessage(status.message()));
  error.set_reason(ReasonOf(status));
  return error;
}

absl::Status ToStatus(const v1::JobError& error) {
  return WithReason(
      error.reason(),
      {static_cast<absl::StatusCode>(error.code()), error.message()});
}

absl::Status ShuttingDown() {
  return absl::UnavailableError("the server is shutting down");
}

absl::Status DataDamaged(std::string_view message) {
  return WithReason(kDataDamaged, absl::DataLossError(message));
}

}  // namespace quantd
