// Applies the options that pick out layers: exclusions and overrides.
#ifndef QUANTD_ENGINE_CONFIG_SELECTION_H_
#define QUANTD_ENGINE_CONFIG_SELECTION_H_

#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "engine/config/scheme.h"
#include "engine/graph/model.h"
#include "quantd/v1/options.pb.h"

namespace quantd {

class Selection {
 public:
  // Matches the names in resolved options against the model as it was imported,
  // before any node is folded away. Refuses one that matches nothing.
  static absl::StatusOr<Selection> Match(const v1::Options& options,
                                         const Model& imported);

  // What the options say of the layer that has these nodes.
  struct Request {
    Scheme scheme;
    bool excluded = false;
    bool names_precision = false;  // Whether an override does.
  };
  absl::StatusOr<Request> For(std::span<const Node* const> layer) const;

 private:
  using Names = absl::flat_hash_set<std::string>;

  Selection() = default;

  v1::Options options_;  // Without the lists of nodes.
  Scheme scheme_;
  Names excluded_;
  std::vector<std::pair<v1::Options, Names>> overrides_;
};

}  // namespace quantd

#endif  // QUANTD_ENGINE_CONFIG_SELECTION_H_
