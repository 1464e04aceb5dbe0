#ifndef QUANTD_TESTS_SERVER_TEST_SUPPORT_H_
#define QUANTD_TESTS_SERVER_TEST_SUPPORT_H_

#include <cstdlib>
#include <filesystem>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/log/check.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "gtest/gtest.h"
#include "tests/scratch_folder.h"

namespace quantd {

// The limit is only there to end a test that has failed.
inline bool Eventually(absl::FunctionRef<bool()> condition) {
  const absl::Time limit = absl::Now() + absl::Minutes(1);
  while (!condition()) {
    if (absl::Now() > limit) return false;
    absl::SleepFor(absl::Milliseconds(5));
  }
  return true;
}

}  // namespace quantd

#endif  // QUANTD_TESTS_SERVER_TEST_SUPPORT_H_
