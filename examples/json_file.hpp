#pragma once

#include <spool/error.hpp>

#include <nlohmann/json.hpp>

#include <filesystem>
#include <fstream>

namespace example {

/// Gives `read(the file's JSON)`. Any error names the file, and `what` it should have been.
template <class Read>
auto read_json(const std::filesystem::path& path, const std::string& what, const Read& read) {
  std::ifstream file(path);
  if (!file) throw spool::Error("cannot open " + path.string());
  try {
    return read(nlohmann::json::parse(file));
  } catch (const std::exception& error) {
    throw spool::Error(path.string() + " is not " + what +
                       " that this example reads: " + error.what());
  }
}

/// Throws unless each of the `expected` settings is absent, null or has that value.
inline void expect_settings(const nlohmann::json& settings, const nlohmann::json& expected) {
  for (const auto& [key, value] : expected.items()) {
    if (settings.contains(key) && !settings[key].is_null() && settings[key] != value)
      throw spool::Error("it needs " + key + " to be " + value.dump());
  }
}

}  // namespace example
