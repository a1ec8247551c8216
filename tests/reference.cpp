// docs/ops.md is the registry as a table. With SPOOL_UPDATE_DOCS set, this test writes it.
#include "catch.hpp"
#include "support/testing.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <sstream>

using namespace testing;

namespace {

std::string dtypes_of(const ops::Entry& entry) {
  if (entry.dtypes.size() == every_dtype.size()) return "all";
  std::string text;
  for (const auto& [kind, set] : {std::pair("boolean", DTypeSet{boolean}),
                                  {"integer", dtypes::integer},
                                  {"floating", dtypes::floating},
                                  {"complex", dtypes::complex}}) {
    std::string members;
    bool is_whole = true;
    for (const DType dtype : every_dtype) {
      const bool taken = std::count(entry.dtypes.begin(), entry.dtypes.end(), dtype) != 0;
      if (set.contains(dtype) && taken) members.append(", ").append(to_string(dtype));
      if (set.contains(dtype) && !taken) is_whole = false;
    }
    text += is_whole ? std::string(", ") + kind : members;
  }
  return text.substr(2);
}

std::string page() {
  std::ostringstream out;
  out << "# Ops\n\n"
         "This page is generated from [the registry](semantics.md#the-registry) by\n"
         "`SPOOL_UPDATE_DOCS=1 scripts/test reference`. The headers in `include/spool/` have each "
         "function's\n"
         "C++ form, and [Accuracy](accuracy.md) its error. An op with a gradient has second "
         "derivatives too.\n\n"
         "| Op | Equation | Attributes | Dtypes | Gradient |\n| --- | --- | --- | --- | --- |\n";
  for (const ops::Entry& entry : ops::all()) {
    out << "| `" << entry.name;
    const char* separator = "(";
    for (const ops::Input& input : entry.inputs)
      out << std::exchange(separator, ", ") << input.name;
    out << ")` | `" << entry.equation << "` |";
    separator = " ";
    for (const ops::Attribute& each : entry.attributes)
      out << std::exchange(separator, "<br>") << '`' << each.name << " = " << each.default_value
          << "`: " << each.doc;
    for (const ops::Checkpoint& each : entry.checkpoints)
      out << "<br>Version " << each.version << ' ' << each.note;
    out << " | " << dtypes_of(entry) << " | " << (entry.has_gradient ? "yes" : "no") << " |\n";
  }
  return out.str();
}

}  // namespace

TEST_CASE("docs/ops.md is up to date") {
  const std::string path =
      std::string(std::getenv("SPOOL_SOURCE_DIR") != nullptr ? std::getenv("SPOOL_SOURCE_DIR")
                                                             : ".") +
      "/docs/ops.md";
  if (std::getenv("SPOOL_UPDATE_DOCS") != nullptr) std::ofstream(path) << page();
  INFO("to write it anew: SPOOL_UPDATE_DOCS=1 scripts/test reference");
  const bool is_current = read_file(path) == page();
  CHECK(is_current);
}
