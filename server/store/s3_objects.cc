// Few stores honour a condition on DELETE, and there a late or repeated one
// would take a new object of the same name. So a conditional delete only writes
// an empty object, a tombstone, which counts as absent. A listing clears it
// away long after.
#include "server/store/s3_objects.h"

#include <aws/core/Aws.h>
#include <aws/core/client/RetryStrategy.h>
#include <aws/core/utils/stream/PreallocatedStreamBuf.h>
#include <aws/s3/S3Client.h>
#include <aws/s3/model/DeleteObjectRequest.h>
#include <aws/s3/model/GetObjectRequest.h>
#include <aws/s3/model/ListObjectsV2Request.h>
#include <aws/s3/model/PutObjectRequest.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"

namespace quantd {
namespace {

namespace s3 = Aws::S3::Model;
using Aws::Http::HttpResponseCode;

constexpr size_t kMostKeysInAPage = 1000;
constexpr absl::Duration kTombstoneLife = absl::Hours(1);

// The bundled libcurl knows no system's list of authorities.
std::string AuthoritiesFile() {
  for (const char* variable : {"AWS_CA_BUNDLE", "SSL_CERT_FILE"}) {
    const char* path = std::getenv(variable);
    if (path != nullptr && *path != '\0') return path;
  }
  for (const char* path :
       {"/etc/ssl/certs/ca-certificates.crt",
        "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem"}) {
    if (access(path, R_OK) == 0) return path;
  }
  return "";
}

Aws::S3::S3ClientConfiguration Configuration() {
  static std::once_flag once;
  std::call_once(once, [] {
    Aws::SDKOptions options;
    options.cryptoOptions.initAndCleanupOpenSSL = false;  // gRPC shares it.
    Aws::InitAPI(options);
  });
  Aws::S3::S3ClientConfiguration configuration;
  configuration.caFile = AuthoritiesFile();
  configuration.allowSystemProxy = true;
  configuration.maxConnections = 64;
  configuration.connectTimeoutMs = 5'000;
  configuration.requestTimeoutMs = 20'000;  // Without a byte, not in all.
  configuration.disableExpectHeader = true;
  // The SDK's default has no jitter, and takes half a minute to give up.
  if (std::getenv("AWS_RETRY_MODE") == nullptr) {
    configuration.retryStrategy = Aws::Client::InitRetryStrategy("standard");
  }
  // Other stores refuse the SDK's trailing checksums. Blobs have their hashes.
  configuration.checksumConfig.requestChecksumCalculation =
      Aws::Client::RequestChecksumCalculation::WHEN_REQUIRED;
  configuration.checksumConfig.responseChecksumValidation =
      Aws::Client::ResponseChecksumValidation::WHEN_REQUIRED;
  // Few other stores have a host name for each bucket.
  configuration.useVirtualAddressing =
      std::getenv("AWS_ENDPOINT_URL") == nullptr &&
      std::getenv("AWS_ENDPOINT_URL_S3") == nullptr;
  return configuration;
}

absl::Time TimeOf(const Aws::Utils::DateTime& time) {
  return absl::FromUnixMillis(time.Millis());
}

class S3Objects final : public ObjectStore {
 public:
  S3Objects(BucketAddress address, OnStoreRequest on_request)
      : address_(std::move(address)),
        on_request_(std::move(on_request)),
        client_(Configuration()) {}

  absl::StatusOr<Object> Get(const std::string& key) const override {
    ASSIGN_OR_RETURN(Object object, GetEvenIfEmpty(key));
    if (object.bytes.empty()) {
      return absl::NotFoundError(UrlOf(key) + " is absent");
    }
    return object;
  }

  absl::Status Put(const std::string& key, std::string_view bytes,
                   Condition condition) override {
    absl::Status status = Send(key, bytes, condition);
    if (!absl::IsAborted(status)) return status;
    const absl::StatusOr<Object> now = GetEvenIfEmpty(key);
    if (absl::IsNotFound(now.status())) {
      // A concurrent request may have caused the conflict, and then failed.
      return condition && condition != kAbsent ? status
                                               : Send(key, bytes, condition);
    }
    RETURN_IF_ERROR(now.status());
    // The SDK may have repeated a request whose answer was lost.
    if (now->bytes == bytes) return absl::OkStatus();
    return condition == kAbsent && now->bytes.empty()
               ? Put(key, bytes, now->version)
               : status;
  }

  absl::Status Delete(const std::string& key, Condition condition) override {
    return condition ? Send(key, "", condition) : Erase(key, kAlways);
  }

  absl::StatusOr<std::vector<Entry>> List(const std::string& folder,
                                          const std::string& after,
                                          size_t limit) const override {
    s3::ListObjectsV2Request request;
    request.SetBucket(address_.bucket);
    request.SetPrefix(address_.prefix + folder);
    if (!after.empty()) request.SetStartAfter(address_.prefix + after);
    std::vector<Entry> entries;
    while (entries.size() < limit) {
      request.SetMaxKeys(std::min(limit - entries.size(), kMostKeysInAPage));
      const auto outcome = client_.ListObjectsV2(request);
      RETURN_IF_ERROR(Check("LIST", folder, outcome));
      const s3::ListObjectsV2Result& page = outcome.GetResult();
      for (const s3::Object& object : page.GetContents()) {
        Entry entry = {object.GetKey().substr(address_.prefix.size()),
                       static_cast<uint64_t>(object.GetSize()),
                       TimeOf(object.GetLastModified()), object.GetETag()};
        if (entry.size > 0) {
          entries.push_back(std::move(entry));
        } else if (!folder.empty()) {
          ClearIfOld(entry);
        }
      }
      // A page may be short, or empty, and yet not the last.
      if (!page.GetIsTruncated()) break;
      request.SetContinuationToken(page.GetNextContinuationToken());
    }
    return entries;
  }

 private:
  template <typename Request>
  Request About(const std::string& key) const {
    Request request;
    request.SetBucket(address_.bucket);
    request.SetKey(address_.prefix + key);
    return request;
  }

  std::string UrlOf(const std::string& key) const {
    return absl::StrCat("s3://", address_.bucket, "/", address_.prefix, key);
  }

  // Any fault but a missing key or a failed condition is Unavailable: jobs
  // should wait for expired credentials or a missing bucket to be mended.
  template <typename Outcome>
  absl::Status Check(std::string_view method, const std::string& key,
                     const Outcome& outcome) const {
    absl::Status status;
    if (!outcome.IsSuccess()) {
      const Aws::S3::S3Error& error = outcome.GetError();
      const HttpResponseCode code = error.GetResponseCode();
      if (error.GetErrorType() == Aws::S3::S3Errors::NO_SUCH_KEY) {
        status = absl::NotFoundError(UrlOf(key) + " is absent");
      } else if (code == HttpResponseCode::PRECONDITION_FAILED ||
                 code == HttpResponseCode::CONFLICT) {
        status = ConditionFailed(key);
      } else {
        const std::string& name = error.GetExceptionName();
        status = absl::UnavailableError(
            absl::StrCat("the store failed ", method, " ", UrlOf(key), ": ",
                         name, name.empty() ? "" : ": ", error.GetMessage()));
      }
    }
    on_request_(method, absl::IsUnavailable(status));
    return status;
  }

  absl::StatusOr<Object> GetEvenIfEmpty(const std::string& key) const {
    auto outcome = client_.GetObject(About<s3::GetObjectRequest>(key));
    RETURN_IF_ERROR(Check("GET", key, outcome));
    const s3::GetObjectResult& result = outcome.GetResult();
    std::string bytes(result.GetContentLength(), '\0');
    if (!result.GetBody().read(bytes.data(), bytes.size()) ||
        result.GetBody().peek() != EOF) {
      return absl::UnavailableError("the store did not send all of " +
                                    UrlOf(key));
    }
    return Object{std::move(bytes), result.GetETag(),
                  TimeOf(result.GetLastModified())};
  }

  absl::Status Erase(const std::string& key, Condition condition) const {
    auto request = About<s3::DeleteObjectRequest>(key);
    if (condition) request.SetIfMatch(std::string(*condition));
    const auto outcome = client_.DeleteObject(request);
    if (condition && !outcome.IsSuccess() &&
        outcome.GetError().GetResponseCode() ==
            HttpResponseCode::NOT_IMPLEMENTED) {
      return Erase(key, kAlways);
    }
    const absl::Status status = Check("DELETE", key, outcome);
    return absl::IsNotFound(status) ? absl::OkStatus() : status;
  }

  void ClearIfOld(const Entry& tombstone) const {
    if (absl::Now() < tombstone.modified + kTombstoneLife) return;
    // The listing may be some seconds old by now.
    const absl::StatusOr<Object> now = GetEvenIfEmpty(tombstone.key);
    if (now.ok() && now->bytes.empty()) {
      Erase(tombstone.key, now->version).IgnoreError();
    }
  }

  absl::Status Send(const std::string& key, std::string_view bytes,
                    Condition condition) {
    Aws::Utils::Stream::PreallocatedStreamBuf buffer(
        reinterpret_cast<unsigned char*>(const_cast<char*>(bytes.data())),
        bytes.size());
    auto request = About<s3::PutObjectRequest>(key);
    request.SetBody(std::make_shared<Aws::IOStream>(&buffer));
    if (condition == kAbsent) {
      request.SetIfNoneMatch("*");
    } else if (condition) {
      request.SetIfMatch(std::string(*condition));
    }
    const auto outcome = client_.PutObject(request);
    const absl::Status status = Check("PUT", key, outcome);
    // That is S3's answer to If-Match on an object that is gone.
    return absl::IsNotFound(status) ? ConditionFailed(key) : status;
  }

  const BucketAddress address_;
  const OnStoreRequest on_request_;
  const Aws::S3::S3Client client_;
};

}  // namespace

std::unique_ptr<ObjectStore> ConnectS3Objects(BucketAddress address,
                                              OnStoreRequest on_request) {
  return std::make_unique<S3Objects>(std::move(address), std::move(on_request));
}

}  // namespace quantd
