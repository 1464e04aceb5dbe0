// How jobs and requests are told apart.
#ifndef QUANTD_SERVER_JOBS_IDENTITY_H_
#define QUANTD_SERVER_JOBS_IDENTITY_H_

#include <string>

#include "quantd/v1/service.pb.h"

namespace quantd {

// 128 random bits in hexadecimal, so that no restart repeats an id.
std::string NewJobId();

// Equal for requests that ask for the same work. It leaves out request_id and
// max_inline_bytes, which do not change the result.
std::string Fingerprint(v1::QuantizeModelRequest request);

}  // namespace quantd

#endif  // QUANTD_SERVER_JOBS_IDENTITY_H_
