#include "engine/targets/target.h"

#include "absl/log/check.h"

namespace quantd {
namespace {

// The first is the default.
const std::vector<Target>& Targets() {
  static const auto& targets =
      *new std::vector{X86(),      X86Vnni(), Arm64(),        OpenVino(),
                       TensorRt(), Qnn(),     IntegerFormat()};
  return targets;
}

const Target& TargetOf(v1::Target id) {
  const auto found = std::ranges::find(Targets(), id, &Target::id);
  CHECK(found != Targets().end()) << "Targets does not list target " << id;
  return *found;
}

}  // namespace

Role Target::RoleOf(const Node& node) const {
  for (const auto& [role, set] : operators) {
    if (set.Has(node)) return role;
  }
  return Role::kFloat;
}

const Target& NamedTarget(const v1::Options& options) {
  return options.has_target() ? TargetOf(options.target()) : Targets()[0];
}

const Target& TargetFor(const v1::Options& options) {
  const bool is_integer_format = options.format() == v1::FORMAT_INTEGER ||
                                 (options.format() == v1::FORMAT_SIMULATED &&
                                  options.preset() == v1::PRESET_TVM &&
                                  options.target() == v1::TARGET_X86);
  return is_integer_format ? TargetOf(v1::TARGET_UNSPECIFIED)
                           : NamedTarget(options);
}

std::vector<std::string_view> QuantizableOperators() {
  std::vector<std::string_view> ops;
  for (const Target& target : Targets()) {
    for (const auto& [role, set] : target.operators) {
      ops.insert(ops.end(), set.names().begin(), set.names().end());
    }
  }
  std::erase_if(
      ops, [](std::string_view op) { return op.starts_with(kRuntimeDomain); });
  return ops;
}

}  // namespace quantd
