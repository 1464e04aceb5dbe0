#ifndef QUANTD_ENGINE_BASE_DISJOINT_SETS_H_
#define QUANTD_ENGINE_BASE_DISJOINT_SETS_H_

#include <algorithm>
#include <numeric>
#include <vector>

namespace quantd {

// Union-find, in which each set goes by its smallest member.
class DisjointSets {
 public:
  explicit DisjointSets(int size) : parents_(size) {
    std::iota(parents_.begin(), parents_.end(), 0);
  }

  int size() const { return static_cast<int>(parents_.size()); }
  int Add() { return parents_.emplace_back(size()); }

  int Find(int member) {
    while (parents_[member] != member) {
      member = parents_[member] = parents_[parents_[member]];
    }
    return member;
  }

  void Join(int one, int other) {
    const auto [first, second] = std::minmax({Find(one), Find(other)});
    parents_[second] = first;
  }

 private:
  std::vector<int> parents_;
};

}  // namespace quantd

#endif  // QUANTD_ENGINE_BASE_DISJOINT_SETS_H_
