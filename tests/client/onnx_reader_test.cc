#include "client/cpp/data/onnx_reader.h"

#include <filesystem>
#include <string>

#include "common/limits.h"
#include "gmock/gmock.h"
#include "google/protobuf/text_format.h"
#include "gtest/gtest.h"
#include "onnx/onnx_pb.h"
#include "tests/scratch_folder.h"
#include "tests/status_matchers.h"

namespace quantd {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Pair;

auto IsRefused(const std::string& message) {
  return FailsWith(absl::StatusCode::kInvalidArgument, HasSubstr(message));
}

void MakeExternal(onnx::TensorProto* tensor, const std::string& location) {
  tensor->set_data_location(onnx::TensorProto::EXTERNAL);
  onnx::StringStringEntryProto& entry = *tensor->add_external_data();
  entry.set_key("location");
  entry.set_value(location);
}

std::string ModelWithWeightsAt(const std::string& location) {
  onnx::ModelProto model;
  MakeExternal(model.mutable_graph()->add_initializer(), location);
  return model.SerializeAsString();
}

TEST(OnnxReaderTest, ListsInputsThatAreNotWeights) {
  onnx::ModelProto model;
  ASSERT_TRUE(google::protobuf::TextFormat::ParseFromString(
      R"(graph {
           input { name: "x" type { tensor_type { elem_type: 10 shape {
             dim { dim_param: "N" } dim { dim_value: 3 }
             dim { dim_value: -1 } dim {} } } } }
           input { name: "w" }
           input { name: "scalar" type { tensor_type { shape {} } } }
           input { name: "open" type { tensor_type { elem_type: 7 } } }
           initializer { name: "w" }
         })",
      &model));
  const auto inputs = Must(ParseModelOutline(model.SerializeAsString())).inputs;
  ASSERT_EQ(inputs.size(), 3);
  EXPECT_EQ(inputs[0].name, "x");
  EXPECT_EQ(inputs[0].type, v1::DATA_TYPE_FLOAT16);
  EXPECT_EQ(inputs[0].ShapeText(), "[?, 3, ?, ?]");
  EXPECT_EQ(inputs[1].ShapeText(), "[]");
  EXPECT_EQ(inputs[2].ShapeText(), "any shape");
}

TEST(OnnxReaderTest, FindsExternalDataEverywhere) {
  onnx::ModelProto model;
  onnx::GraphProto& graph = *model.mutable_graph();
  onnx::AttributeProto& attribute = *graph.add_node()->add_attribute();
  onnx::FunctionProto& function = *model.add_functions();
  MakeExternal(graph.add_initializer(), "a");
  MakeExternal(graph.add_sparse_initializer()->mutable_indices(), "b");
  MakeExternal(attribute.mutable_t(), "c");
  MakeExternal(attribute.add_tensors(), "d");
  MakeExternal(attribute.mutable_g()->add_initializer(), "e");
  MakeExternal(attribute.add_graphs()->add_initializer(), "f");
  MakeExternal(attribute.mutable_sparse_tensor()->mutable_values(), "g");
  MakeExternal(function.add_node()->add_attribute()->mutable_t(), "h");
  MakeExternal(function.add_attribute_proto()->mutable_t(), "i");
  onnx::TensorProto* loaded = graph.add_initializer();
  MakeExternal(loaded, "stale");
  loaded->set_data_location(onnx::TensorProto::DEFAULT);
  EXPECT_THAT(
      Must(ParseModelOutline(model.SerializeAsString())).external_locations,
      ElementsAre("a", "b", "c", "d", "e", "f", "g", "h", "i"));
}

TEST(OnnxReaderTest, LimitsNesting) {
  onnx::ModelProto model;
  onnx::GraphProto* graph = model.mutable_graph();
  for (int depth = 0; depth < kMaxNestingDepth; ++depth) {
    graph = graph->add_node()->add_attribute()->mutable_g();
  }
  EXPECT_TRUE(ParseModelOutline(model.SerializeAsString()).ok());
  graph->add_node()->add_attribute()->mutable_g();
  EXPECT_THAT(ParseModelOutline(model.SerializeAsString()), IsRefused("nest"));
}

TEST(OnnxReaderTest, ReadsNothingOutsideTheModelsFolder) {
  const ScratchFolder scratch;
  const fs::path outside = scratch.Write("model-other/weights");
  const fs::path folder = scratch.Write("model/inside").parent_path();
  fs::create_symlink(outside, folder / "link");
  fs::create_directory_symlink(outside.parent_path(), folder / "door");
  const auto read = [&](const std::string& location) {
    return ReadLocalModel(
        scratch.Write("model/m.onnx", ModelWithWeightsAt(location)));
  };
  EXPECT_THAT(read(outside), IsRefused("not a path within"));
  EXPECT_THAT(read("a/../../model-other/weights"), IsRefused("not a path"));
  EXPECT_THAT(read("link"), IsRefused("a link that leaves"));
  EXPECT_THAT(read("door/weights"), IsRefused("a link that leaves"));
  EXPECT_THAT(read("."), IsRefused("not a regular file"));
  EXPECT_THAT(read("gone"),
              IsRefused(R"(m.onnx: external data "gone": No such)"));
}

TEST(OnnxReaderTest, TheFolderOfALinkedModelIsTheLinks) {
  const ScratchFolder scratch;
  const fs::path weights = scratch.Write("snapshot/sub/weights");
  fs::create_symlink(scratch.Write("blobs/1", ModelWithWeightsAt("./alias")),
                     scratch.path() / "snapshot/m.onnx");
  fs::create_symlink("sub/weights", scratch.path() / "snapshot/alias");
  EXPECT_THAT(
      Must(ReadLocalModel(scratch.path() / "snapshot/m.onnx")).external_files,
      ElementsAre(Pair("./alias", weights)));
}

// Laid out as the Hugging Face cache, with the model in a snapshot's subfolder.
class CachedModelTest : public ::testing::Test {
 protected:
  // Both paths are within the scratch folder.
  void Link(const fs::path& link, const fs::path& target) {
    const fs::path path = scratch_.path() / link;
    fs::create_directories(path.parent_path());
    fs::remove(path);
    fs::create_symlink(target.lexically_relative(link.parent_path()), path);
  }

  absl::StatusOr<LocalModel> Read(const fs::path& model,
                                  const fs::path& weights) {
    const fs::path folder = "hub/repo/snapshots/9f/onnx";
    Link(folder / "m.onnx", model);
    Link(folder / "sub/weights", weights);
    return ReadLocalModel(scratch_.path() / folder / "m.onnx");
  }

  const ScratchFolder scratch_;
  const std::string model_ = ModelWithWeightsAt("sub/weights");
};

TEST_F(CachedModelTest, FollowsALinkToTheModelsOwnBlobs) {
  scratch_.Write("hub/repo/blobs/1", model_);
  const fs::path weights = scratch_.Write("hub/repo/blobs/2");
  EXPECT_THAT(Must(Read("hub/repo/blobs/1", "hub/repo/blobs/2")).external_files,
              ElementsAre(Pair("sub/weights", weights)));
}

TEST_F(CachedModelTest, FollowsLinksToSharedBlobsOnlyInACache) {
  scratch_.Write("hub/blobs/aa/aa1", model_);
  const fs::path weights = scratch_.Write("hub/blobs/bb/bb2");
  Link("hub/repo/blobs/1", "hub/blobs/aa/aa1");
  Link("hub/repo/blobs/2", "hub/blobs/bb/bb2");
  EXPECT_THAT(Read("hub/repo/blobs/1", "hub/repo/blobs/2"),
              IsRefused("a link that leaves"));
  scratch_.Write("hub/blobs/.huggingface-shared-blobs");
  EXPECT_THAT(Must(Read("hub/repo/blobs/1", "hub/repo/blobs/2")).external_files,
              ElementsAre(Pair("sub/weights", weights)));
}

TEST_F(CachedModelTest, RefusesLinksToAnywhereElse) {
  scratch_.Write("hub/repo/blobs/1", model_);
  scratch_.Write("hub/blobs/.huggingface-shared-blobs");
  for (const char* other : {"token", "hub/other/blobs/2", "hub/repo/refs/main",
                            "hub/repo/blobs/below/2"}) {
    scratch_.Write(other);
    EXPECT_THAT(Read("hub/repo/blobs/1", other), IsRefused("that leaves"));
    Link("hub/repo/blobs/2", other);
    EXPECT_THAT(Read("hub/repo/blobs/1", "hub/repo/blobs/2"),
                IsRefused("that leaves"));
  }
}

TEST_F(CachedModelTest, TheModelMustBeAmongTheBlobsToo) {
  scratch_.Write("downloads/1", model_);
  for (const char* other : {"downloads/2", "hub/repo/blobs/2"}) {
    scratch_.Write(other);
    EXPECT_THAT(Read("downloads/1", other), IsRefused("a link that leaves"));
  }
}

TEST(OnnxReaderTest, SaysWhatAFileIsInstead) {
  const ScratchFolder scratch;
  EXPECT_THAT(ReadLocalModel(scratch.Write("a", "version https://git-lfs...")),
              IsRefused("Git LFS pointer"));
  const fs::path large = scratch.Write("large");
  fs::resize_file(large, kMaxOnnxFileBytes + 1);
  EXPECT_THAT(ReadLocalModel(large), IsRefused("the limit is"));
}

}  // namespace
}  // namespace quantd
