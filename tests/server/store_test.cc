#include <sys/resource.h>

#include <cerrno>
#include <csignal>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <limits>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "server/store/blob_key.h"
#include "server/store/data_folder.h"
#include "server/store/files.h"
#include "server/store/folder_blobs.h"
#include "server/store/inline_blobs.h"
#include "tests/scratch_folder.h"
#include "tests/status_matchers.h"

namespace quantd {
namespace {

using absl::StatusCode;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::StartsWith;

TEST(BlobKeyTest, RefusesWhatIsNoSha256) {
  for (const std::string& sha256 :
       {std::string(), std::string(63, 'a'), std::string(65, 'a'),
        std::string(64, 'A'), "../" + std::string(61, 'a'),
        std::string(63, 'a') + '\0'}) {
    v1::Digest digest;
    digest.set_sha256(sha256);
    EXPECT_THAT(BlobKey::Parse(Tenant::Default(), digest),
                FailsWith(StatusCode::kInvalidArgument, HasSubstr("64 lower")));
  }
}

TEST(BlobKeyTest, RefusesASizeOverTheLimit) {
  v1::Digest digest = BlobKey::Of(Tenant::Default(), "").ToDigest();
  digest.set_size_bytes(std::numeric_limits<uint64_t>::max());
  EXPECT_THAT(BlobKey::Parse(Tenant::Default(), digest),
              FailsWith(StatusCode::kInvalidArgument, HasSubstr("limit")));
}

TEST(TenantTest, NamesCannotBePaths) {
  EXPECT_TRUE(Tenant::Named("team-7").ok());
  for (const char* name : {"", "..", "a/b"}) {
    EXPECT_FALSE(Tenant::Named(name).ok()) << name;
  }
}

TEST(DataFolderTest, IsCreatedPrivateAndOpensAgain) {
  const ScratchFolder scratch;
  const std::filesystem::path folder = scratch.path() / "a" / "b";
  ASSERT_EQ(OpenDataFolder(folder, FolderUse::kOneServer).status(),
            absl::OkStatus());
  EXPECT_EQ(std::filesystem::status(folder).permissions(),
            std::filesystem::perms::owner_all);
  EXPECT_EQ(OpenDataFolder(folder, FolderUse::kOneServer).status(),
            absl::OkStatus());
  EXPECT_THAT(scratch.Files(),
              testing::UnorderedElementsAre("a/b/format-version", "a/b/lock"));
}

TEST(DataFolderTest, RefusesANewerOrUnreadableFormat) {
  const ScratchFolder scratch;
  std::ofstream(scratch.path() / "format-version") << "2\n";
  EXPECT_THAT(
      OpenDataFolder(scratch.path(), FolderUse::kOneServer),
      FailsWith(StatusCode::kFailedPrecondition, HasSubstr("has format 2")));
  std::ofstream(scratch.path() / "format-version") << "one\n";
  EXPECT_THAT(
      OpenDataFolder(scratch.path(), FolderUse::kOneServer),
      FailsWith(StatusCode::kFailedPrecondition, HasSubstr("version number")));
}

TEST(DataFolderTest, RefusesAFolderThatHoldsSomethingElseAndLeavesItBe) {
  for (const char* name :
       {"notes.txt", "cache/a.pt", "drafts/paper.tex", "drafts"}) {
    const ScratchFolder scratch;
    scratch.Write(name);
    EXPECT_THAT(OpenDataFolder(scratch.path(), FolderUse::kCluster),
                FailsWith(StatusCode::kFailedPrecondition,
                          HasSubstr("is not quantd's")));
    EXPECT_THAT(scratch.Files(), ElementsAre(name));
  }
}

TEST(DataFolderTest, TakesAFreshVolumeAndAStartThatWasCutShort) {
  const ScratchFolder scratch;
  scratch.Write("lost+found/#12");
  scratch.Write(".snapshot/hourly");
  scratch.Write("drafts/" + std::string(32, 'a'));
  EXPECT_EQ(OpenDataFolder(scratch.path(), FolderUse::kOneServer).status(),
            absl::OkStatus());
}

TEST(DataFolderTest, NodesMayMakeItAtOnce) {
  for (int round = 0; round < 10; ++round) {
    const ScratchFolder scratch;
    std::vector<std::jthread> nodes(4);
    for (std::jthread& node : nodes) {
      node = std::jthread([&] {
        EXPECT_EQ(OpenDataFolder(scratch.path(), FolderUse::kCluster).status(),
                  absl::OkStatus());
      });
    }
  }
}

TEST(FileErrorTest, OnlyAFullDiskIsNotInternal) {
  EXPECT_EQ(FileError(ENOSPC, "f").code(), StatusCode::kResourceExhausted);
  EXPECT_EQ(FileError(ENOENT, "f").code(), StatusCode::kInternal);
}

class StoreTest : public testing::Test {
 protected:
  const ScratchFolder folder_;
  const Tenant tenant_ = Tenant::Default();
  int damaged_ = 0;
  FolderBlobs store_{folder_.path(), Durability::kFlushed,
                     [this](const std::string&) { ++damaged_; }};
  const BlobKey hello_ = BlobKey::Of(tenant_, "hello");
};

TEST_F(StoreTest, KeepsOneFileNamedByTenantAndHash) {
  EXPECT_EQ(Must(store_.Put(tenant_, "hello")), hello_);
  EXPECT_EQ(Must(store_.Put(tenant_, "hello")), hello_);
  EXPECT_THAT(folder_.Files(),
              ElementsAre("blobs/default/2c/2cf24dba5fb0a30e26e83b2ac5b9e29e1b1"
                          "61e5c1fa7425e73043362938b9824"));
  EXPECT_EQ(Must(store_.Map(hello_)).view(), "hello");
}

TEST_F(StoreTest, ReadsRanges) {
  Must(store_.Put(tenant_, "hello"));
  EXPECT_EQ(Must(store_.Read(hello_, 1, 3)), "ell");
  EXPECT_EQ(Must(store_.Read(hello_, 3, 100)), "lo");
  EXPECT_EQ(Must(store_.Read(hello_, 5, 100)), "");
  EXPECT_THAT(store_.Read(hello_, 6, 1),
              FailsWith(StatusCode::kOutOfRange, HasSubstr("offset 6")));
}

TEST_F(StoreTest, StoresTheEmptyBlob) {
  const BlobKey key = Must(store_.Put(tenant_, ""));
  EXPECT_TRUE(store_.Contains(key));
  EXPECT_EQ(Must(store_.Map(key)).size(), 0);
}

TEST_F(StoreTest, AnotherTenantOrSizeIsAnotherBlob) {
  Must(store_.Put(tenant_, "hello"));
  EXPECT_THAT(store_.Map(BlobKey::Of(Must(Tenant::Named("other")), "hello")),
              FailsWith(StatusCode::kNotFound, HasSubstr(hello_.sha256())));
  v1::Digest shorter = hello_.ToDigest();
  shorter.set_size_bytes(4);
  EXPECT_FALSE(store_.Contains(Must(BlobKey::Parse(tenant_, shorter))));
}

TEST_F(StoreTest, AnUploadIsHiddenUntilWholeAndOutlastsTheProcess) {
  EXPECT_EQ(Must(store_.Write(hello_, 0, "hel")), 3);
  EXPECT_FALSE(store_.Contains(hello_));

  FolderBlobs reopened(folder_.path());
  EXPECT_EQ(Must(reopened.UploadedBytes(hello_)), 3);
  EXPECT_EQ(Must(reopened.Write(hello_, 3, "lo")), 5);
  EXPECT_EQ(Must(store_.Map(hello_)).view(), "hello");
  EXPECT_THAT(folder_.Files(), ElementsAre(StartsWith("blobs/")));
}

TEST_F(StoreTest, AWholeUploadThatWasNeverPublishedResumes) {
  Must(store_.Write(hello_, 0, "hel"));
  std::ofstream(folder_.path() / folder_.Files().front()) << "hello";
  EXPECT_EQ(Must(store_.UploadedBytes(hello_)), 4);
  EXPECT_EQ(Must(store_.Write(hello_, 4, "o")), 5);
  EXPECT_TRUE(store_.Contains(hello_));
}

TEST_F(StoreTest, RefusesGapsAndOverrunsAndKeepsWhatItHas) {
  Must(store_.Write(hello_, 0, "he"));
  EXPECT_THAT(store_.Write(hello_, 3, "lo"),
              FailsWith(StatusCode::kOutOfRange, HasSubstr("at offset 2")));
  for (const uint64_t offset : {uint64_t{2}, ~uint64_t{0}}) {
    EXPECT_THAT(store_.Write(hello_, offset, "llo!"),
                FailsWith(StatusCode::kInvalidArgument, HasSubstr("past")));
  }
  EXPECT_EQ(Must(store_.UploadedBytes(hello_)), 2);
}

TEST_F(StoreTest, DiscardsBytesWithTheWrongHash) {
  EXPECT_THAT(store_.Write(hello_, 0, "jello"),
              FailsWith(StatusCode::kInvalidArgument, HasSubstr("discarded")));
  EXPECT_THAT(folder_.Files(), IsEmpty());
}

TEST_F(StoreTest, AFreshUploadReplacesAWrongStart) {
  Must(store_.Write(hello_, 0, "jel"));
  Must(store_.Write(hello_, 0, "he"));
  EXPECT_EQ(Must(store_.Write(hello_, 2, "llo")), 5);
}

TEST_F(StoreTest, AStoredBlobNeverChanges) {
  Must(store_.Put(tenant_, "hello"));
  EXPECT_EQ(Must(store_.Write(hello_, 0, "jello")), 5);
  EXPECT_EQ(Must(store_.Map(hello_)).view(), "hello");
}

TEST_F(StoreTest, ADamagedBlobIsDroppedByWhoeverReadsIt) {
  const auto verify = [&] {
    return store_.Verify(hello_, [] { return true; });
  };
  for (const char* damage : {"jello", "hell", "hello!", ""}) {
    for (const bool reads : {false, true}) {
      Must(store_.Put(tenant_, "hello"));
      EXPECT_EQ(verify(), absl::OkStatus());
      std::ofstream(store_.NameOf(hello_)) << damage;
      EXPECT_EQ((reads ? store_.ReadAll(hello_).status() : verify()).code(),
                StatusCode::kDataLoss);
      EXPECT_EQ(verify().code(), StatusCode::kNotFound);
    }
  }
  EXPECT_EQ(damaged_, 8);
}

TEST_F(StoreTest, AWrongSizeOrAnEndedWaitDropsNothing) {
  Must(store_.Put(tenant_, "hello"));
  v1::Digest shorter = hello_.ToDigest();
  shorter.set_size_bytes(4);
  EXPECT_EQ(
      store_.ReadAll(Must(BlobKey::Parse(tenant_, shorter))).status().code(),
      StatusCode::kNotFound);
  EXPECT_EQ(store_.Verify(hello_, [] { return false; }).code(),
            StatusCode::kCancelled);
  EXPECT_EQ(Must(store_.ReadAll(hello_)), "hello");
  EXPECT_EQ(damaged_, 0);
}

TEST_F(StoreTest, StoringABlobAgainMendsIt) {
  Must(store_.Put(tenant_, "hello"));
  for (const char* damage : {"jello", "hell"}) {
    std::ofstream(store_.NameOf(hello_)) << damage;
    Must(store_.Put(tenant_, "hello"));
    EXPECT_EQ(Must(store_.Map(hello_)).view(), "hello");
  }
  EXPECT_EQ(damaged_, 2);
}

TEST_F(StoreTest, AnUploadThatHasGrownTooLongStartsAgain) {
  Must(store_.Write(hello_, 0, "hel"));
  std::ofstream(folder_.path() / folder_.Files().front()) << "hello there";
  EXPECT_EQ(Must(store_.UploadedBytes(hello_)), 0);
  EXPECT_EQ(Must(store_.Write(hello_, 0, "hello")), 5);
}

TEST_F(StoreTest, AFailedWriteLeavesNothing) {
  rlimit original{};
  getrlimit(RLIMIT_FSIZE, &original);
  const rlimit tiny = {.rlim_cur = 3, .rlim_max = original.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &tiny);
  const absl::Status status = store_.Put(tenant_, "hello").status();
  setrlimit(RLIMIT_FSIZE, &original);
  EXPECT_THAT(status, FailsWith(StatusCode::kResourceExhausted,
                                HasSubstr("too large")));
  EXPECT_THAT(folder_.Files(), IsEmpty());
}

TEST_F(StoreTest, ConcurrentUploadsOfOneBlobAllSucceed) {
  for (int round = 0; round < 20; ++round) {
    std::string bytes;
    for (int i = 0; i < 1000; ++i) absl::StrAppend(&bytes, round, ":", i, " ");
    const BlobKey key = BlobKey::Of(tenant_, bytes);
    std::vector<std::jthread> uploaders;
    for (const size_t step : {61, 64, 100, 333, 1000, 100'000}) {
      uploaders.emplace_back([&, step] {
        for (size_t at = 0; at < bytes.size(); at += step) {
          EXPECT_EQ(store_.Write(key, at, bytes.substr(at, step)).status(),
                    absl::OkStatus());
        }
        EXPECT_EQ(Must(store_.Map(key)).view(), bytes);
      });
    }
  }
  EXPECT_THAT(folder_.Files(),
              AllOf(testing::SizeIs(20), testing::Each(StartsWith("blobs/"))));
}

TEST_F(StoreTest, SpillsEveryBlobOfARequest) {
  server::Work work;
  v1::QuantizeModelRequest& request = *work.mutable_quantize();
  v1::Model& model = *request.mutable_model();
  const std::vector<v1::Blob*> blobs = {
      model.mutable_onnx(), &(*model.mutable_external_data())["../weights"],
      (*request.add_calibration()->mutable_inputs())["x"].mutable_content(),
      request.add_calibration()->mutable_labels()->mutable_content(),
      (*request.add_evaluation()->mutable_inputs())["x"].mutable_content()};
  for (size_t i = 0; i < blobs.size(); ++i) blobs[i]->set_data(absl::StrCat(i));

  ASSERT_EQ(SpillBlobs(store_, tenant_, work), absl::OkStatus());
  for (size_t i = 0; i < blobs.size(); ++i) {
    EXPECT_EQ(blobs[i]->data(), "");
    const BlobKey key = Must(BlobKey::Parse(tenant_, blobs[i]->digest()));
    EXPECT_EQ(Must(store_.Map(key)).view(), absl::StrCat(i));
  }
  EXPECT_FALSE(request.calibration(0).has_labels());
}

TEST_F(StoreTest, SpillingSaysWhereABlobIsMissing) {
  server::Work work;
  v1::QuantizeModelRequest& request = *work.mutable_quantize();
  EXPECT_THAT(SpillBlobs(store_, tenant_, work),
              FailsWith(StatusCode::kInvalidArgument, HasSubstr("no model")));
  request.mutable_model()->mutable_onnx()->set_data("model");
  request.add_evaluation();
  v1::Tensor& input = (*request.add_evaluation()->mutable_inputs())["x"];
  *input.mutable_content()->mutable_digest() = hello_.ToDigest();
  EXPECT_THAT(SpillBlobs(store_, tenant_, work),
              FailsWith(StatusCode::kFailedPrecondition,
                        AllOf(StartsWith("evaluation[1].inputs['x']: "),
                              HasSubstr(hello_.sha256()))));
}

TEST_F(StoreTest, DataBesideADigestMustMatchIt) {
  server::Work work;
  v1::QuantizeModelRequest& request = *work.mutable_quantize();
  v1::Blob& onnx = *request.mutable_model()->mutable_onnx();
  *onnx.mutable_digest() = hello_.ToDigest();
  onnx.set_data("hello");
  EXPECT_EQ(SpillBlobs(store_, tenant_, work), absl::OkStatus());
  onnx.set_data("jello");
  EXPECT_THAT(
      SpillBlobs(store_, tenant_, work),
      FailsWith(StatusCode::kInvalidArgument, HasSubstr("the data is")));
}

TEST_F(StoreTest, InlinesAModelOnlyIfTheWholeAnswerFits) {
  v1::QuantizeModelResponse bare;
  *bare.mutable_model()->mutable_onnx()->mutable_digest() =
      Must(store_.Put(tenant_, "hello")).ToDigest();
  *(*bare.mutable_model()->mutable_external_data())["w"].mutable_digest() =
      Must(store_.Put(tenant_, "weights")).ToDigest();
  const auto answer_within = [&](uint64_t max_bytes) {
    v1::QuantizeModelResponse answer = bare;
    CHECK_OK(InlineBlobs(store_, tenant_, max_bytes, answer, answer));
    return answer;
  };

  const v1::QuantizeModelResponse full = answer_within(1000);
  EXPECT_EQ(full.model().onnx().data(), "hello");
  EXPECT_EQ(full.model().external_data().at("w").data(), "weights");
  const size_t exact = full.ByteSizeLong();
  EXPECT_EQ(answer_within(exact).ByteSizeLong(), exact);
  EXPECT_EQ(answer_within(exact - 1).ByteSizeLong(), bare.ByteSizeLong());
}

}  // namespace
}  // namespace quantd
