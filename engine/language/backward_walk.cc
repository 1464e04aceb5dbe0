#include "engine/language/backward_walk.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <functional>
#include <map>
#include <random>
#include <ranges>
#include <span>
#include <utility>
#include <vector>

#include "Eigen/Core"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "engine/graph/operators.h"
#include "engine/graph/tensor_cast.h"
#include "engine/language/row_arrays.h"
#include "engine/language/stored_values.h"
#include "engine/runtime/gradients.h"

namespace quantd {
namespace {

using Step = Trunk::Step;
using Values = Trunk::Values;

Tensor FisherNoise(const Tensor& logits, uint64_t seed) {
  const Tensor wide = *Cast(logits, DType::kFloat32);
  Tensor noise = Tensor::Allocate(DType::kFloat32, logits.shape());
  const int64_t width = logits.shape().back();
  // Each token takes its signs from a place of its own in one list.
  std::mt19937_64 random(seed);
  Eigen::ArrayXf signs(2 * width);
  for (float& sign : signs) sign = (random() & 1) != 0 ? 1 : -1;
  for (int64_t row = 0; row < RowsOf(wide).rows; ++row) {
    const Row scores = RowOf(RowsOf(wide), row);
    // The floor keeps the products with it clear of subnormal numbers.
    Eigen::ArrayXf roots = (0.5F * (scores - scores.maxCoeff())).max(-20).exp();
    roots /= std::sqrt(roots.square().sum());
    Row drawn = RowOf(RowsOf(noise), row);
    drawn =
        roots * signs.segment(static_cast<int64_t>(random() % width), width);
    drawn -= roots.square() * drawn.sum();
  }
  return noise;
}

Tensor SummedByRow(const Tensor& given_ids, const Matrix& gradients) {
  const Tensor ids = *Cast(given_ids, DType::kInt64);
  std::map<int64_t, int64_t> places;
  for (const int64_t id : ids.values<int64_t>()) {
    places.try_emplace(id, std::ssize(places));
  }
  Tensor sums = Tensor::Zeros({std::ssize(places), gradients.columns});
  for (int64_t i = 0; i < ids.size(); ++i) {
    RowOf(RowsOf(sums), places[ids.values<int64_t>()[i]]) +=
        RowOf(gradients, i);
  }
  return sums;
}

class BackwardWalk {
 public:
  BackwardWalk(const Trunk& trunk, std::span<const Window> windows,
               const Scratch& scratch)
      : trunk_(trunk),
        windows_(windows),
        scratch_(scratch),
        starts_(windows.size()),
        gradients_(windows.size()),
        traces_(trunk.sites().size(), std::vector<SiteTrace>(windows.size())) {
    for (size_t site = 0; site < trunk.sites().size(); ++site) {
      const std::vector<size_t>& matrices = trunk.sites()[site].matrices;
      for (size_t i = 0; i < matrices.size(); ++i) {
        places_[matrices[i]] = {site, i};
      }
    }
  }

  // Keeps the values at the start of each block.
  absl::Status Forward(size_t window) {
    ASSIGN_OR_RETURN(Values values, trunk_.Start(windows_[window]));
    const std::vector<Trunk::Block>& blocks = trunk_.blocks();
    for (size_t i = 0; i < blocks.size(); ++i) {
      if (i > 0) {
        RETURN_IF_ERROR(Run(blocks[i - 1], /*expire=*/true, values));
      }
      TensorFile file;
      if (BytesIn(values) * blocks.size() * windows_.size() > kMostWalkBytes &&
          AddValues("", values, file)) {
        ASSIGN_OR_RETURN(
            file, scratch_.Store(absl::StrCat("start-", window, "-", i), file));
        values = ValuesIn(file, "");
      }
      starts_[window].push_back(values);
    }
    return absl::OkStatus();
  }

  // The blocks must come last first.
  absl::Status Back(const Trunk::Block& block, size_t window) {
    Values values = std::move(starts_[window].back());
    starts_[window].pop_back();
    RETURN_IF_ERROR(Run(block, /*expire=*/false, values));
    Values& gradients = gradients_[window];
    if (block.end_step == trunk_.steps().size()) {
      const Value logits = trunk_.Read(std::array{trunk_.logits()}, values)[0];
      gradients[trunk_.logits()] = {
          FisherNoise(logits.tensor, windows_[window].hash)};
    }
    for (size_t i = block.end_step; i-- > block.first_step;) {
      const Step& step = trunk_.steps()[i];
      NodeRun run{*step.node, trunk_.Read(step.inputs, values),
                  trunk_.Read(step.outputs, values)};
      for (const int output : step.outputs) {
        auto entry = gradients.extract(output);
        run.gradients.push_back(entry ? std::move(entry.mapped()) : Value());
        values.erase(output);
      }
      if (std::ranges::all_of(run.gradients, &Value::empty)) continue;
      if (step.matrix) {
        BackThroughMatrix(step, run, window);
      } else {
        RETURN_IF_ERROR(BackThroughNode(step, run, gradients));
      }
    }
    return absl::OkStatus();
  }

  std::vector<SiteTrace> TakeTraces(size_t site) {
    return std::move(traces_[site]);
  }

 private:
  absl::Status Run(const Trunk::Block& block, bool expire,
                   Values& values) const {
    for (size_t i = block.first_step; i < block.end_step; ++i) {
      const Step& step = trunk_.steps()[i];
      ASSIGN_OR_RETURN(std::vector<Value> outputs,
                       trunk_.Run(step, trunk_.Read(step.inputs, values)));
      Trunk::Keep(step, std::move(outputs), expire, values);
    }
    return absl::OkStatus();
  }

  void BackThroughMatrix(const Step& step, const NodeRun& run, size_t window) {
    const auto [site_place, place] = places_.at(*step.matrix);
    const Trunk::Site& site = trunk_.sites()[site_place];
    SiteTrace& trace = traces_[site_place][window];
    const Tensor given = run.gradients[0].Plain();
    const Matrix rows = RowsOf(given);
    const int input = step.inputs[0];
    if (step.is_lookup) {
      // One before the site's first use would come too late.
      if (trunk_.steps()[site.first_use].is_lookup) {
        trace.row_gradients.push_back(SummedByRow(run.inputs[0].tensor, rows));
      }
      return;
    }
    if (input == site.input) {
      trace.input = *Cast(run.inputs[0].tensor, DType::kFloat32);
      trace.token_weights.resize(rows.rows);
      trace.importances.resize(site.matrices.size());
      trace.importances[place].resize(rows.columns);
      for (int64_t row = 0; row < rows.rows; ++row) {
        trace.token_weights[row] += RowOf(rows, row).square().sum();
        Row(trace.importances[place].data(), rows.columns) +=
            RowOf(rows, row).square();
      }
    }
    if (!trunk_.IsDisturbed(input)) return;
    const Tensor gradient = Tensor::Zeros(run.inputs[0].shape());
    trunk_.matrices()[*step.matrix].AddBackProductOf(rows, RowsOf(gradient));
    Value& sum = gradients_[window][input];
    sum = SumOfGradients(sum, {gradient});
  }

  absl::Status BackThroughNode(const Step& step, NodeRun& run,
                               Values& gradients) const {
    run.again = [&](const std::vector<Value>& inputs) {
      return trunk_.Run(step, inputs);
    };
    for (size_t i = 0; i < step.inputs.size(); ++i) {
      const Tensor& input = run.inputs[i].tensor;
      const bool has_gradient =
          input.type() == DType::kFloat32 ||
          (IsFloat(input.type()) && step.node->Is("Cast"));
      if (!trunk_.IsDisturbed(step.inputs[i]) || !has_gradient ||
          input.size() == 0) {
        continue;
      }
      ASSIGN_OR_RETURN(const Value gradient, GradientOfInput(run, i));
      Value& sum = gradients[step.inputs[i]];
      sum = SumOfGradients(sum, gradient);
    }
    return absl::OkStatus();
  }

  const Trunk& trunk_;
  std::span<const Window> windows_;
  const Scratch& scratch_;
  // By matrix: its site, and its place there.
  std::map<size_t, std::pair<size_t, size_t>> places_;
  std::vector<std::vector<Values>> starts_;     // By window and block.
  std::vector<Values> gradients_;               // By window.
  std::vector<std::vector<SiteTrace>> traces_;  // By site and window.
};

}  // namespace

absl::Status WalkBackward(const Trunk& trunk, std::span<const Window> windows,
                          const Scratch& scratch, const SampleRunner& runner,
                          const SiteVisitor& visit) {
  BackwardWalk walk(trunk, windows, scratch);
  const auto for_each_window =
      [&](const std::function<absl::Status(size_t)>& work) {
        return runner.ForEachIndex(
            windows.size(), [&](size_t i) -> absl::Status {
              RETURN_IF_ERROR(work(i)).SetPrepend() << windows[i].name << ": ";
              return absl::OkStatus();
            });
      };
  RETURN_IF_ERROR(for_each_window([&](size_t i) { return walk.Forward(i); }));
  size_t done = 0;
  for (const Trunk::Block& block : std::views::reverse(trunk.blocks())) {
    runner.Report(done++, trunk.blocks().size());
    RETURN_IF_ERROR(
        for_each_window([&](size_t i) { return walk.Back(block, i); }));
    std::vector<size_t> finished;
    for (size_t i = 0; i < trunk.sites().size(); ++i) {
      const size_t step = trunk.sites()[i].first_use;
      if (step >= block.first_step && step < block.end_step) {
        finished.push_back(i);
      }
    }
    RETURN_IF_ERROR(runner.ForEachIndex(finished.size(), [&](size_t i) {
      return visit(trunk.sites()[finished[i]], walk.TakeTraces(finished[i]));
    }));
  }
  return absl::OkStatus();
}

}  // namespace quantd
