#include "server/store/bucket.h"

#include <string>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status_macros.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "common/random_name.h"

namespace quantd {
namespace {

// Covers all under the prefix: the keys, the manifests and the records.
constexpr int kBucketFormat = 1;
constexpr char kFormatKey[] = "format-version";

absl::StatusOr<BucketAddress> ParseBucketUrl(std::string_view url) {
  std::string_view rest = url;
  const bool has_scheme = absl::ConsumePrefix(&rest, "s3://");
  const std::vector<std::string> parts =
      absl::StrSplit(absl::StripSuffix(rest, "/"), '/');
  const auto is_odd = [](const std::string& part) {
    return part.empty() || part == "." || part == "..";
  };
  if (!has_scheme || std::ranges::any_of(parts, is_odd)) {
    return absl::InvalidArgumentError(
        absl::StrCat("expected s3://BUCKET/PREFIX, got '", url, "'"));
  }
  BucketAddress address = {.bucket = parts.front()};
  for (size_t i = 1; i < parts.size(); ++i) address.prefix += parts[i] + "/";
  return address;
}

absl::Status CheckBucketFormat(ObjectStore& store, std::string_view url) {
  // Before the mark is read, since another node may be making it.
  ASSIGN_OR_RETURN(const auto first, store.List("", "", 1));
  const absl::StatusOr<ObjectStore::Object> mark = store.Get(kFormatKey);
  if (absl::IsNotFound(mark.status())) {
    if (first.empty()) {
      return store.Put(kFormatKey, absl::StrCat(kBucketFormat, "\n"),
                       ObjectStore::kAlways);
    }
    return absl::FailedPreconditionError(
        absl::StrCat(url, " is not quantd's: it holds ", first.front().key,
                     " and no format-version; give a new or empty prefix"));
  }
  RETURN_IF_ERROR(mark.status());
  int version = 0;
  if (absl::SimpleAtoi(mark->bytes, &version) && version == kBucketFormat) {
    return absl::OkStatus();
  }
  return absl::FailedPreconditionError(absl::StrCat(
      url, " has format ", version, ", and this quantd reads format ",
      kBucketFormat, "; upgrade quantd or use another prefix"));
}

// A store that ignores the conditions would let a job end twice.
absl::Status CheckConditionalWrites(ObjectStore& store, std::string_view url) {
  const std::string key = "probes/" + RandomName();
  const absl::Cleanup remove = [&] {
    store.Delete(key, ObjectStore::kAlways).IgnoreError();
  };
  const auto expect = [&](bool passes, const absl::Status& status) {
    if (passes ? status.ok() : absl::IsAborted(status)) return absl::OkStatus();
    const bool is_fault = !status.ok() && !absl::IsAborted(status);
    return absl::FailedPreconditionError(
        is_fault ? absl::StrCat("cannot make a conditional write to ", url,
                                ": ", status.message())
                 : absl::StrCat("the store of ", url,
                                " does not honour conditional writes (If-Match "
                                "and If-None-Match)"));
  };
  RETURN_IF_ERROR(expect(true, store.Put(key, "1", ObjectStore::kAbsent)));
  RETURN_IF_ERROR(expect(false, store.Put(key, "2", ObjectStore::kAbsent)));
  ASSIGN_OR_RETURN(const ObjectStore::Object first, store.Get(key));
  RETURN_IF_ERROR(expect(true, store.Put(key, "3", first.version)));
  return expect(false, store.Put(key, "4", first.version));
}

}  // namespace

absl::StatusOr<std::unique_ptr<ObjectStore>> OpenBucket(
    std::string_view url, OnStoreRequest on_request) {
  ASSIGN_OR_RETURN(BucketAddress address, ParseBucketUrl(url));
  std::unique_ptr<ObjectStore> store =
      ConnectS3Objects(std::move(address), std::move(on_request));
  RETURN_IF_ERROR(CheckBucketFormat(*store, url));
  RETURN_IF_ERROR(CheckConditionalWrites(*store, url));
  return store;
}

}  // namespace quantd
