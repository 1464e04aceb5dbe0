// What a folder and a bucket must both do, and the blobs that are built on it.
// tests/e2e/test_bucket.py runs this, with QUANTD_TEST_BUCKET naming a bucket.
#include <atomic>
#include <cstdlib>
#include <fstream>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "common/random_name.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "server/parallel.h"
#include "server/store/bucket_blobs.h"
#include "server/store/folder_objects.h"
#include "server/store/s3_objects.h"
#include "tests/scratch_folder.h"
#include "tests/status_matchers.h"

namespace quantd {
namespace {

using absl::StatusCode;
using testing::ElementsAre;
using testing::IsEmpty;

constexpr auto kAbsent = ObjectStore::kAbsent;
constexpr auto kAlways = ObjectStore::kAlways;

void OnThreads(int count, absl::FunctionRef<void(int)> run) {
  std::vector<std::jthread> threads(count);
  for (int i = 0; i < count; ++i) threads[i] = std::jthread(run, i);
}

class StoreContract : public testing::TestWithParam<std::string> {
 protected:
  std::unique_ptr<ObjectStore> Open() const {
    if (GetParam() == "folder") return OpenFolderObjects(folder_.path());
    const char* bucket = std::getenv("QUANTD_TEST_BUCKET");
    CHECK(bucket != nullptr);
    return ConnectS3Objects({bucket, RandomName() + "/"},
                            [](std::string_view, bool) {});
  }

  std::vector<std::string> Keys(const std::string& folder,
                                const std::string& after = "",
                                size_t limit = ObjectStore::kAll) const {
    std::vector<std::string> keys;
    for (const auto& entry : Must(store_->List(folder, after, limit))) {
      keys.push_back(entry.key);
    }
    return keys;
  }

  // SeaweedFS keeps the loser of a race waiting for a second or more.
  static int Races() { return GetParam() == "folder" ? 40 : 4; }

  const ScratchFolder folder_;
  const std::unique_ptr<ObjectStore> store_ = Open();
};

TEST_P(StoreContract, GivesBackWhatWasPut) {
  EXPECT_EQ(store_->Get("a/b").status().code(), StatusCode::kNotFound);
  const std::string binary("\0\xff\r\n", 4);
  for (const std::string& bytes : {binary, std::string(9 << 20, 'x')}) {
    ASSERT_EQ(store_->Put("a/b", bytes, kAlways), absl::OkStatus());
    const ObjectStore::Object object = Must(store_->Get("a/b"));
    EXPECT_TRUE(object.bytes == bytes);
    EXPECT_EQ(Must(store_->ListAll("a/")).at(0).size, bytes.size());
    EXPECT_LT(absl::AbsDuration(object.modified - absl::Now()), absl::Hours(1));
  }
  for (int round = 0; round < 2; ++round) {
    EXPECT_EQ(store_->Delete("a/b", kAlways), absl::OkStatus());
    EXPECT_EQ(store_->Get("a/b").status().code(), StatusCode::kNotFound);
  }
}

TEST_P(StoreContract, AFailedConditionChangesNothing) {
  const std::string key = "jobs/t/1/record";
  ASSERT_EQ(store_->Put(key, "first", kAbsent), absl::OkStatus());
  EXPECT_EQ(store_->Put(key, "other", kAbsent).code(), StatusCode::kAborted);
  const std::string old = Must(store_->Get(key)).version;
  ASSERT_EQ(store_->Put(key, "second", old), absl::OkStatus());
  EXPECT_EQ(store_->Put(key, "third", old).code(), StatusCode::kAborted);
  EXPECT_EQ(store_->Delete(key, old).code(), StatusCode::kAborted);

  const ObjectStore::Object now = Must(store_->Get(key));
  EXPECT_EQ(now.bytes, "second");
  EXPECT_EQ(store_->Delete(key, now.version), absl::OkStatus());
  EXPECT_THAT(Keys("jobs/"), IsEmpty());
  EXPECT_EQ(store_->Put(key, "late", now.version).code(), StatusCode::kAborted);
  EXPECT_EQ(store_->Delete(key, now.version).code(), StatusCode::kAborted);
  EXPECT_EQ(store_->Put(key, "anew", kAbsent), absl::OkStatus());
}

TEST_P(StoreContract, OfThoseWhoCreateAtOnceOneWins) {
  for (int round = 0; round < Races() / 2; ++round) {
    std::atomic<int> winners = 0;
    OnThreads(3, [&](int i) {
      winners +=
          store_->Put(absl::StrCat("a/", round), absl::StrCat(i), kAbsent).ok();
    });
    EXPECT_EQ(winners, 1);
  }
}

TEST_P(StoreContract, NoChangeIsLostAndAChangingObjectStaysListed) {
  const std::string key = "jobs/t/1/record";
  ASSERT_EQ(store_->Put(key, "-", kAbsent), absl::OkStatus());
  OnThreads(2, [&](int i) {
    for (int round = 0; round < Races(); ++round) {
      EXPECT_EQ(UntilUncontested([&] {
                  const ObjectStore::Object seen = Must(store_->Get(key));
                  return store_->Put(key, absl::StrCat(seen.bytes, i),
                                     seen.version);
                }),
                absl::OkStatus());
      EXPECT_THAT(Keys("jobs/"), ElementsAre(key));
    }
  });
  EXPECT_EQ(Must(store_->Get(key)).bytes.size(), 1 + 2 * Races());
}

TEST_P(StoreContract, ListsInOrderAcrossPages) {
  std::vector<std::string> keys(1010);
  for (size_t i = 0; i < keys.size(); ++i) {
    keys[i] = absl::StrFormat("many/%d/%04d", i / 600, i);
  }
  ASSERT_EQ(ForEachInParallel(keys.size(), 8, Always,
                              [&](size_t i, KeepGoing) {
                                return store_->Put(keys[i], "x", kAlways);
                              }),
            absl::OkStatus());
  ASSERT_EQ(store_->Put("many-more/1", "x", kAlways), absl::OkStatus());
  EXPECT_EQ(Keys("many/"), keys);
  EXPECT_THAT(Keys("many/", keys[598], 2), ElementsAre(keys[599], keys[600]));
  EXPECT_THAT(Keys("many/1/", "many/1/1008z", 5), ElementsAre(keys[1009]));
  EXPECT_THAT(Keys("none/"), IsEmpty());
}

// Two nodes with a cache each, and pieces of four bytes.
class BlobContract : public StoreContract {
 protected:
  struct Node {
    Node(ObjectStore& store, int& damaged, uint64_t cache_bytes = 1 << 20)
        : blobs(store, {.piece_bytes = 4}, folder.path(), cache_bytes,
                [&damaged](const std::string&) { ++damaged; }) {}
    ScratchFolder folder;
    BucketBlobs blobs;
  };

  const Tenant tenant_ = Tenant::Default();
  const std::string text_ = "abcdefghijklmn";
  const BlobKey key_ = BlobKey::Of(tenant_, text_);
  int damaged_ = 0;
  Node one_{*store_, damaged_};
  Node two_{*store_, damaged_};
};

TEST_P(BlobContract, WhatOneNodeStoresAnotherReads) {
  for (const std::string bytes :
       {"", "abc", "abcd", "aaaaaaaaaaaaaaaaaaaaaaa"}) {
    const BlobKey key = Must(one_.blobs.Put(tenant_, bytes));
    EXPECT_EQ(two_.blobs.Keep(key), absl::OkStatus());
    EXPECT_EQ(Must(two_.blobs.ReadAll(key)), bytes);
    EXPECT_EQ(two_.blobs.Keep(BlobKey::Of(Must(Tenant::Named("other")), bytes))
                  .code(),
              StatusCode::kNotFound);
  }
}

TEST_P(BlobContract, AnUploadGoesOnThroughAnotherNode) {
  EXPECT_EQ(Must(one_.blobs.Write(key_, 0, "abcdef")), 6);
  EXPECT_EQ(Must(two_.blobs.UploadedBytes(key_)), 4);
  EXPECT_EQ(two_.blobs.Keep(key_).code(), StatusCode::kNotFound);
  EXPECT_EQ(two_.blobs.Write(key_, 6, "g").status().code(),
            StatusCode::kOutOfRange);
  ASSERT_EQ(one_.blobs.Flush(key_), absl::OkStatus());
  EXPECT_EQ(Must(two_.blobs.Write(key_, 6, "ghijkl")), 12);
  EXPECT_EQ(Must(one_.blobs.Write(key_, 12, "mn")), 14);
  EXPECT_EQ(Must(Node(*store_, damaged_).blobs.ReadAll(key_)), text_);
}

TEST_P(BlobContract, WrongBytesAreNeverPublishedAndSpoilNoOtherUpload) {
  Must(one_.blobs.Write(key_, 0, "XXXXXXXX"));
  EXPECT_EQ(two_.blobs.Write(key_, 8, "ijklmn").status().code(),
            StatusCode::kInvalidArgument);
  EXPECT_EQ(Must(two_.blobs.UploadedBytes(key_)), 0);

  Must(one_.blobs.Write(key_, 8, "XXXX"));
  Must(two_.blobs.Put(tenant_, text_));
  EXPECT_FALSE(one_.blobs.Write(key_, 12, "XX").ok());
  EXPECT_EQ(Must(one_.blobs.ReadAll(key_)), text_);
  EXPECT_EQ(damaged_, 0);
}

TEST_P(BlobContract, ADamagedCopyIsFetchedAgainAndADamagedPieceDropsTheBlob) {
  Must(one_.blobs.Put(tenant_, text_));
  std::ofstream(one_.blobs.local().NameOf(key_)) << "Abcdefghijklmn";
  EXPECT_EQ(Must(one_.blobs.ReadAll(key_)), text_);

  ASSERT_EQ(store_->Put(Keys("pieces/").at(1), "XXXX", kAlways),
            absl::OkStatus());
  EXPECT_EQ(two_.blobs.Verify(key_, Always).code(), StatusCode::kDataLoss);
  EXPECT_EQ(one_.blobs.Keep(key_).code(), StatusCode::kNotFound);
  Must(one_.blobs.Put(tenant_, text_));
  EXPECT_EQ(Must(two_.blobs.ReadAll(key_)), text_);
  EXPECT_EQ(damaged_, 2);
}

TEST_P(BlobContract, CollectionTakesAllOfAnUnusedBlobAndNoneOfAUsedOne) {
  Must(one_.blobs.Put(tenant_, text_));
  const StoredFile listed = Must(two_.blobs.List()).at(0);
  EXPECT_EQ(listed.path, two_.blobs.NameOf(key_));
  EXPECT_EQ(listed.size, text_.size());
  const absl::Time cutoff = absl::Now();
  ASSERT_EQ(one_.blobs.Keep(key_), absl::OkStatus());
  EXPECT_EQ(two_.blobs.RemoveIfUnusedSince(listed.path, cutoff), 0);
  EXPECT_EQ(two_.blobs.RemoveIfUnusedSince(listed.path, absl::Now()),
            text_.size());
  EXPECT_THAT(Keys("blobs/"), IsEmpty());
  EXPECT_THAT(Keys("pieces/"), IsEmpty());
}

TEST_P(BlobContract, ABlobThatWasJustGivenOutlastsACollectionAtTheSameMoment) {
  for (int round = 0; round < Races(); ++round) {
    const std::string bytes = absl::StrCat("blob ", round);
    const BlobKey key = Must(one_.blobs.Put(tenant_, bytes));
    const absl::Time cutoff = absl::Now();
    OnThreads(2, [&](int role) {
      if (role == 0) {
        two_.blobs.RemoveIfUnusedSince(two_.blobs.NameOf(key), cutoff);
        return;
      }
      absl::SleepFor(absl::Microseconds(5 * round * round));
      if (!one_.blobs.Keep(key).ok()) Must(one_.blobs.Put(tenant_, bytes));
    });
    EXPECT_EQ(Must(two_.blobs.ReadAll(key)), bytes);
  }
  EXPECT_EQ(damaged_, 0);
}

TEST_P(BlobContract, TheCacheDropsTheLongestUnusedButNothingPinned) {
  Node small(*store_, damaged_, /*cache_bytes=*/40);
  const auto put = [&](char letter) {
    absl::SleepFor(absl::Milliseconds(20));  // Files' times are coarse.
    return Must(small.blobs.Put(tenant_, std::string(10, letter)));
  };
  const BlobKey pinned = put('p');
  const BlobStore::Pin pin = small.blobs.PinLocally({&pinned, 1});
  const BlobKey old = put('a');
  for (const char letter : {'b', 'c', 'd', 'e'}) put(letter);
  EXPECT_LE(small.folder.Files().size(), 4);
  EXPECT_TRUE(small.blobs.local().Contains(pinned));
  EXPECT_FALSE(small.blobs.local().Contains(old));
  EXPECT_EQ(Must(small.blobs.ReadAll(old)), "aaaaaaaaaa");
  const std::string large(100, 'l');
  EXPECT_EQ(Must(small.blobs.ReadAll(Must(one_.blobs.Put(tenant_, large)))),
            large);
}

auto Kinds() { return testing::Values("folder", "bucket"); }
const auto kByKind = [](const auto& info) { return info.param; };
INSTANTIATE_TEST_SUITE_P(Both, StoreContract, Kinds(), kByKind);
INSTANTIATE_TEST_SUITE_P(Both, BlobContract, Kinds(), kByKind);

}  // namespace
}  // namespace quantd
