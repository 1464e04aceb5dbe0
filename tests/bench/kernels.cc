// Times the observers, and whole models in the executor against ONNX Runtime,
// on one thread. Also the solvers against oneDNN's sgemm, on all threads:
//
//   kernels [--benchmark_...] [MODEL.onnx...]
//
// A model takes random inputs, with the size 1 for a dynamic first axis and 32
// for others. Integer inputs are 1.
#include <benchmark/benchmark.h>
#include <malloc.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "absl/log/check.h"
#include "engine/encoding/ranges.h"
#include "engine/encoding/statistics.h"
#include "engine/graph/tensor_cast.h"
#include "engine/language/site_equations.h"
#include "engine/methods/adaptive_rounding.h"
#include "engine/metrics/difference.h"
#include "engine/onnx/import.h"
#include "engine/passes/passes.h"
#include "engine/runtime/executor.h"
#include "engine/runtime/stock_model.h"

namespace quantd {
namespace {

Tensor Normal(Shape shape) {
  Tensor tensor = Tensor::Allocate(DType::kFloat32, std::move(shape));
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  std::normal_distribution<float> normal;
  std::ranges::generate(tensor.mutable_values<float>(),
                        [&] { return normal(random); });
  return tensor;
}

// Registers `work`, which `items` counts in elements or runs.
template <typename Work>
void Time(const std::string& name, int64_t items, const Work& work) {
  benchmark::RegisterBenchmark(
      name,
      [=](benchmark::State& state) {
        work();
        while (state.KeepRunning()) work();
        state.SetItemsProcessed(state.iterations() * items);
      })
      ->Unit(benchmark::kMillisecond)
      ->UseRealTime();
}

void AddObservers() {
  const Tensor tensor = Normal({56, 56, 256});
  for (const auto& [name, counting] :
       {std::pair("extremes", Counting::kNothing),
        {"thinned_histogram", Counting::kThinned},
        {"whole_histogram", Counting::kEverything}}) {
    Time(name, tensor.size(),
         [=] { Statistics().Add(tensor.values<float>(), counting); });
  }
  Time("difference", tensor.size(), [=] {
    benchmark::DoNotOptimize(Compare(Value{tensor}, Value{tensor}));
  });
  Statistics seen;
  seen.Add(tensor.values<float>());
  Time("mse_range", 1, [=] { benchmark::DoNotOptimize(MseRange(seen, 255)); });
  Time("kl_threshold", 1, [=] { benchmark::DoNotOptimize(KlThreshold(seen)); });
}

// Each counts the multiplications that it cannot do without.
void AddSolvers() {
  const SampleRunner runner(
      static_cast<int>(std::thread::hardware_concurrency()));
  constexpr int64_t kWidth = 2048;
  constexpr int64_t kRows = 8192;
  constexpr int64_t kSquare = kWidth * kWidth;
  const Tensor weights = Normal({kWidth, kWidth});
  const Tensor rows = Normal({kRows, kWidth});
  Time("solver/sgemm", runner.threads() * kSquare * kWidth, [=] {
    CHECK_OK(runner.ForEachIndex(runner.threads(), [&](size_t) {
      AddProduct(1, RowsOf(weights), RowsOf(weights),
                 RowsOf(Tensor::Zeros(weights.shape())));
      return absl::OkStatus();
    }));
  });

  std::vector<SiteValues> windows;
  for (int64_t first = 0; first < kRows; first += 512) {
    windows.push_back({rows.Rows(first, 512), rows.Rows(first, 512)});
  }
  const Tensor ones =
      *Cast(Tensor::Vector(std::vector<float>(kWidth, 1)), DType::kFloat16);
  const auto sum = [=] {
    return EquationsOf(windows, nullptr, ones, runner).value();
  };
  Time("solver/decoder_gram", kRows * kSquare * 3 / 2, sum);
  Time("solver/decoder_solve",
       (kSquare * kWidth / 6) + (3 * 2 * kSquare * kWidth),
       [=, equations = sum(), matrix = WeightMatrix{weights, true}] {
         CHECK_OK(RoundMatrices(std::array{&matrix, &matrix, &matrix},
                                equations, {8, 128}, ones, runner));
       });

  constexpr int64_t kBlock = 1024;  // As in the preset best.
  Encoding grid;
  grid.SpanSymmetric(DType::kInt8, 127);
  grid.scales = {0.04F};
  Time("solver/best",
       (kRows * kWidth * kBlock / 2) + (kRows * kSquare * 5 / 2) +
           (kSquare * kBlock),
       [=] {
         const Linear linear{.weights = &weights,
                             .is_matrix = true,
                             .outputs = kWidth,
                             .channels = kWidth,
                             .output_stride = 1,
                             .channel_stride = kWidth};
         CHECK_OK(RoundAdaptively(linear, grid, RowsOf(rows), RowsOf(rows),
                                  kBlock, runner));
       });
}

std::vector<Value> InputsFor(const Model& model) {
  std::vector<Value> inputs;
  for (const Port& input : model.graph.inputs) {
    Shape shape = input.type.shape.value();
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] < 0) shape[axis] = axis == 0 ? 1 : 32;
    }
    inputs.push_back({input.type.element == DType::kFloat32
                          ? Normal(shape)
                          : Tensor::Of(shape, std::vector<int64_t>(
                                                  ElementCount(shape), 1))});
  }
  return inputs;
}

void AddModel(const std::filesystem::path& path) {
  const std::string name = path.parent_path().filename() / path.stem();
  const ModelFiles files{SharedBytes::MapFile(path).value()};
  const auto model = std::make_shared<Model>(ImportModel(files).value());
  const StockModel stock =
      StockModel::LoadDelivered(files, *model, OrtSession::Mode::kStock)
          .value();
  Prepare(*model);
  const auto executor = std::make_shared<Executor>(*model);
  const std::vector<Value> inputs = InputsFor(*model);
  Time(name + "/onnxruntime", 1, [=] { CHECK_OK(stock.Run(inputs)); });
  Time(name + "/executor", 1,
       [model, executor, inputs] { CHECK_OK(executor->Run(inputs)); });
}

}  // namespace
}  // namespace quantd

int main(int argc, char** argv) {
  // As in a worker, freed buffers are kept for the next run.
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 256 << 20);
  benchmark::Initialize(&argc, argv);
  quantd::AddObservers();
  quantd::AddSolvers();
  std::for_each(argv + 1, argv + argc, quantd::AddModel);
  benchmark::RunSpecifiedBenchmarks();
}
