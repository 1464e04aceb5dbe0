#include "server/store/blob_store.h"

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"

namespace quantd {

absl::StatusOr<uint64_t> BlobStore::Write(const BlobKey& key, uint64_t offset,
                                          std::string_view chunk) {
  if (offset > key.size() || chunk.size() > key.size() - offset) {
    return absl::InvalidArgumentError(
        absl::StrCat(chunk.size(), " bytes at offset ", offset,
                     " run past the end of ", key.Describe()));
  }
  return WriteChunk(key, offset, chunk);
}

absl::StatusOr<BlobKey> BlobStore::Put(const Tenant& tenant,
                                       std::string_view bytes) {
  BlobKey key = BlobKey::Of(tenant, bytes);
  RETURN_IF_ERROR(Write(key, 0, bytes).status());
  return key;
}

absl::Status BlobAbsent(const BlobKey& key) {
  return absl::NotFoundError(
      absl::StrCat("the server does not have ", key.Describe()));
}

absl::Status KeepAndVerify(const BlobStore& store, const BlobKey& key,
                           KeepGoing keep_going) {
  absl::Status kept = store.Keep(key);
  // Only this tells a file that was cut short from one that is absent.
  RETURN_IF_ERROR(store.Verify(key, keep_going));
  return kept;
}

absl::StatusOr<std::vector<BlobKey>> KeepAll(const BlobStore& store,
                                             std::span<const BlobKey> keys) {
  std::vector<char> is_lost(keys.size());
  RETURN_IF_ERROR(ForEachInParallel(
      keys.size(), store.Concurrency(), Always, [&](size_t i, KeepGoing) {
        const absl::Status status = store.Keep(keys[i]);
        is_lost[i] = IsLost(status);
        return is_lost[i] ? absl::OkStatus() : status;
      }));
  std::vector<BlobKey> absent;
  for (size_t i = 0; i < keys.size(); ++i) {
    if (is_lost[i]) absent.push_back(keys[i]);
  }
  return absent;
}

}  // namespace quantd
