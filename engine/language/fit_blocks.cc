#include "engine/language/fit_blocks.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/sha256.h"
#include "common/version.h"
#include "engine/graph/tensor_cast.h"
#include "engine/language/site_equations.h"
#include "engine/language/stored_values.h"

namespace quantd {
namespace {

using Values = Trunk::Values;

// Between the times that the windows' values are saved. A later attempt runs
// them on from there, through the blocks that are fitted already.
constexpr absl::Duration kSavingInterval = absl::Seconds(30);

template <typename Weights, typename Visitor>
void ForEachTensor(size_t place, Weights& weights, Visitor visit) {
  visit(absl::StrCat(place, ".codes"), weights.codes);
  visit(absl::StrCat(place, ".scales"), weights.scales);
  visit(absl::StrCat(place, ".zero_points"), weights.zero_points);
  visit(absl::StrCat(place, ".input_factors"), weights.input_factors);
}

bool AreSame(const Value& one, const Value& other) {
  return one.tensor.data() == other.tensor.data() &&
         one.container == other.container &&
         one.tensor.shape() == other.tensor.shape();
}

// One window in both models. A value that rounding has not reached is shared.
struct Walker {
  std::optional<size_t> step;  // The next one. Unset before the start.
  Values exact;
  Values rounded;
};

class ForwardWalk {
 public:
  ForwardWalk(const Trunk& trunk, std::span<const Window> windows,
              std::span<const Influence> influences, const Formats& formats,
              const Scratch& scratch, const SampleRunner& runner)
      : trunk_(trunk),
        windows_(windows),
        influences_(influences),
        formats_(formats),
        scratch_(scratch),
        runner_(runner),
        walkers_(windows.size()),
        fitted_at_(formats.size()),
        fit_{Fitted(formats.size())} {
    for (const Trunk::Site& site : trunk.sites()) {
      for (const size_t place : site.matrices) fitted_at_[place] = site.step;
    }
    std::string choices = absl::StrCat(Version(), " ", windows.size());
    for (const std::optional<BlockFormat>& format : formats) {
      absl::StrAppend(&choices, " ",
                      format ? format->block_size + format->bits : 0);
    }
    key_ = Sha256Hex(choices).substr(0, 16);
  }

  absl::StatusOr<Fit> Run() {
    const std::vector<Trunk::Block>& blocks = trunk_.blocks();
    size_t next_site = 0;
    while (next_site < trunk_.sites().size() && Recall(next_site)) ++next_site;
    absl::Time saved = absl::Now();
    for (size_t i = 0; i < blocks.size(); ++i) {
      if (blocks[i].end_site <= next_site) {
        fit_.resumed_blocks +=
            blocks[i].end_site > blocks[i].first_site ? 1 : 0;
        continue;
      }
      runner_.Report(i, blocks.size());
      bool saves = absl::Now() > saved + kSavingInterval;
      if (saves) saved = absl::Now();
      for (; next_site < blocks[i].end_site; ++next_site) {
        RETURN_IF_ERROR(FitSite(next_site, std::exchange(saves, false)));
      }
    }
    walkers_.clear();
    for (size_t place = 0; place < formats_.size(); ++place) {
      if (fit_.weights[place]) {
        fit_.adaptively_rounded += windows_.empty() ? 0 : 1;
      } else if (formats_[place]) {
        RETURN_IF_ERROR(
            Round({place}, AloneFor(place), absl::StrCat("matrix-", place)));
      }
    }
    runner_.Report(blocks.size(), blocks.size());
    return std::move(fit_);
  }

 private:
  std::string NameOf(std::string_view file) const {
    return absl::StrCat(key_, "-", file);
  }

  // Those of the site that are to be quantized.
  std::vector<size_t> MatricesAt(size_t site) const {
    std::vector<size_t> places = trunk_.sites()[site].matrices;
    std::erase_if(places, [&](size_t place) { return !formats_[place]; });
    return places;
  }

  bool Adopt(std::span<const size_t> places, const TensorFile& file) {
    return std::ranges::all_of(places, [&](size_t place) {
      fit_.weights[place] =
          FindWeights(file, place, trunk_.matrices()[place], *formats_[place]);
      return fit_.weights[place].has_value();
    });
  }

  bool Recall(size_t site) {
    const std::optional<TensorFile> file =
        scratch_.Find(NameOf(absl::StrCat("site-", site)));
    return file && Adopt(MatricesAt(site), *file);
  }

  absl::Status FitSite(size_t place, bool saves) {
    const Trunk::Site& site = trunk_.sites()[place];
    const std::vector<size_t> matrices = MatricesAt(place);
    NormalEquations equations;
    if (!matrices.empty()) {
      ASSIGN_OR_RETURN(equations, EquationsAt(site, matrices[0], saves));
    }
    return Round(matrices, equations, absl::StrCat("site-", place));
  }

  NormalEquations AloneFor(size_t place) const {
    const Influence& influence = influences_[place];
    return {influence.is_known() ? influence.energies
                                 : Tensor::Vector(std::vector<float>(
                                       trunk_.matrices()[place].inputs(), 1))};
  }

  absl::StatusOr<NormalEquations> EquationsAt(const Trunk::Site& site,
                                              size_t first, bool saves) {
    // The rows of a table that is only looked up in have too few gradients for
    // more than their channels' sizes.
    if (windows_.empty() || site.input == Trunk::kAbsent) {
      return AloneFor(first);
    }
    std::vector<SiteValues> values(windows_.size());
    RETURN_IF_ERROR(
        runner_.ForEachIndex(windows_.size(), [&](size_t i) -> absl::Status {
          RETURN_IF_ERROR(Advance(i, site.step, saves)).SetPrepend()
              << windows_[i].name << ": ";
          values[i] = ValuesAt(site, walkers_[i]);
          return absl::OkStatus();
        }));
    const WeightMatrix& matrix = trunk_.matrices()[first];
    const Influence& influence = influences_[first];
    ASSIGN_OR_RETURN(
        NormalEquations equations,
        EquationsOf(values, site.matrices.size() == 1 ? &matrix : nullptr,
                    influence.FactorsFor(*formats_[first], matrix.inputs()),
                    runner_));
    if (influence.lookup_gram.rank() > 0) {
      std::ranges::transform(
          equations.gram.values<float>(), influence.lookup_gram.values<float>(),
          equations.gram.mutable_values<float>().begin(), std::plus());
    }
    return equations;
  }

  SiteValues ValuesAt(const Trunk::Site& site, const Walker& walker) const {
    const auto read = [&](int number, const Values& values) {
      return Cast(trunk_.Read(std::array{number}, values)[0].tensor,
                  DType::kFloat32)
          .value_or(Tensor());
    };
    SiteValues values{
        read(site.input, walker.exact), read(site.input, walker.rounded),
        read(site.residual, walker.exact), read(site.residual, walker.rounded)};
    // The two models may send different tokens to an expert.
    if (values.exact_input.shape() != values.rounded_input.shape()) {
      return {values.rounded_input, values.rounded_input};
    }
    return values;
  }

  absl::Status Round(const std::vector<size_t>& places,
                     const NormalEquations& equations,
                     const std::string& name) {
    std::map<BlockFormat, std::vector<size_t>> groups;
    for (const size_t place : places) groups[*formats_[place]].push_back(place);
    TensorFile file;
    for (const auto& [format, group] : groups) {
      std::vector<const WeightMatrix*> matrices;
      for (const size_t place : group) {
        matrices.push_back(&trunk_.matrices()[place]);
      }
      ASSIGN_OR_RETURN(
          const std::vector<BlockWeights> rounded,
          RoundMatrices(
              matrices, equations, format,
              influences_[group[0]].FactorsFor(format, matrices[0]->inputs()),
              runner_),
          _.SetPrepend() << "node '" << matrices[0]->uses[0].node << "': ");
      for (size_t i = 0; i < group.size(); ++i) {
        AddWeights(group[i], rounded[i], file);
      }
    }
    ASSIGN_OR_RETURN(file, scratch_.Checkpoint(NameOf(name), file));
    Adopt(places, file);
    return absl::OkStatus();
  }

  absl::Status Advance(size_t window, size_t end, bool saves) {
    Walker& walker = walkers_[window];
    const std::string name = NameOf(absl::StrCat("window-", window));
    if (!walker.step) {
      if (const std::optional<TensorFile> file = scratch_.Find(name)) {
        Restore(*file, walker);
      }
      // It is ahead if a fit was lost.
      if (!walker.step || *walker.step > end) {
        ASSIGN_OR_RETURN(const Values start, trunk_.Start(windows_[window]));
        walker = {0, start, start};
      }
    }
    for (; *walker.step < end; ++*walker.step) RETURN_IF_ERROR(RunStep(walker));

    Values own = walker.rounded;
    absl::erase_if(own, [&](const auto& entry) {
      return AreSame(entry.second, walker.exact[entry.first]);
    });
    saves |= (BytesIn(walker.exact) + BytesIn(own)) * windows_.size() >
             kMostWalkBytes;
    TensorFile file = {{"step", Tensor::Scalar(static_cast<int64_t>(end))}};
    if (saves && AddValues("exact.", walker.exact, file) &&
        AddValues("rounded.", own, file)) {
      ASSIGN_OR_RETURN(file, scratch_.Store(name, file));
      Restore(file, walker);
    }
    return absl::OkStatus();
  }

  static void Restore(const TensorFile& file, Walker& walker) {
    walker = {file.at("step").values<int64_t>()[0], ValuesIn(file, "exact."),
              ValuesIn(file, "rounded.")};
    walker.rounded.insert(walker.exact.begin(), walker.exact.end());
  }

  absl::Status RunStep(Walker& walker) const {
    const Trunk::Step& step = trunk_.steps()[*walker.step];
    // A tied table is still float where it is looked up before its fit.
    const bool is_fitted = step.matrix && fit_.weights[*step.matrix] &&
                           fitted_at_[*step.matrix] <= *walker.step;
    const std::vector<Value> exact_inputs =
        trunk_.Read(step.inputs, walker.exact);
    const std::vector<Value> rounded_inputs =
        trunk_.Read(step.inputs, walker.rounded);
    ASSIGN_OR_RETURN(std::vector<Value> exact, trunk_.Run(step, exact_inputs));
    std::vector<Value> rounded = exact;
    if (is_fitted ||
        !std::ranges::equal(exact_inputs, rounded_inputs, AreSame)) {
      ASSIGN_OR_RETURN(
          rounded,
          trunk_.Run(step, rounded_inputs,
                     is_fitted ? &*fit_.weights[*step.matrix] : nullptr));
      // So all that follows from a shape is computed once.
      if (step.node->Is("Shape") &&
          rounded[0].tensor.bytes() == exact[0].tensor.bytes()) {
        rounded = exact;
      }
    }
    Trunk::Keep(step, std::move(exact), /*expire=*/true, walker.exact);
    Trunk::Keep(step, std::move(rounded), /*expire=*/true, walker.rounded);
    return absl::OkStatus();
  }

  const Trunk& trunk_;
  std::span<const Window> windows_;
  std::span<const Influence> influences_;
  const Formats& formats_;
  const Scratch& scratch_;
  const SampleRunner& runner_;
  std::string key_;  // Tells this fit's files from those of another.
  std::vector<Walker> walkers_;
  std::vector<size_t> fitted_at_;  // By matrix: its site's step.
  Fit fit_;
};

}  // namespace

absl::StatusOr<Fit> FitBlocks(const Trunk& trunk,
                              std::span<const Window> windows,
                              std::span<const Influence> influences,
                              const Formats& formats, const Scratch& scratch,
                              const SampleRunner& runner) {
  return ForwardWalk(trunk, windows, influences, formats, scratch, runner)
      .Run();
}

void AddWeights(size_t place, const BlockWeights& weights, TensorFile& file) {
  ForEachTensor(place, weights,
                [&](const std::string& name, const Tensor& tensor) {
                  file[name] = tensor;
                });
}

std::optional<BlockWeights> FindWeights(const TensorFile& file, size_t place,
                                        const WeightMatrix& matrix,
                                        BlockFormat format) {
  BlockWeights weights{format};
  ForEachTensor(place, weights, [&](const std::string& name, Tensor& tensor) {
    if (const auto found = file.find(name); found != file.end()) {
      tensor = found->second;
    }
  });
  if (!weights.Fits(matrix.outputs(), matrix.inputs())) return std::nullopt;
  return weights;
}

}  // namespace quantd
