// Stores each large constant once. A transposed copy becomes a Transpose, which
// runtimes fold when they load the model.
#include "absl/strings/str_cat.h"
#include "engine/graph/equal_constants.h"
#include "engine/passes/passes.h"

namespace quantd {

void ShareEqualConstants(Editor& editor, bool by_transposes) {
  for (const auto& [copy, original] : FindCopies(editor.model())) {
    if (!original.transposed) {
      editor.ReplaceUses(copy, original.name);
      continue;
    }
    if (!by_transposes) continue;
    // One for each reader, since they may be in different graphs.
    for (const Node* reader : editor.Consumers(copy)) {
      const std::string value = editor.NewName(absl::StrCat(copy, "_shared"));
      editor.InsertBefore(
          *reader,
          {"Transpose", {original.name}, {value}, {{"perm", Shape{1, 0}}}});
      editor.Update(*reader, [&](Node& edited) {
        std::ranges::replace(edited.inputs, copy, value);
      });
    }
  }
}

}  // namespace quantd
