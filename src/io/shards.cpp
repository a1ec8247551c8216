// Safetensors in several files, with an index whose "weight_map" says which file has each tensor.
#include "io/formats.hpp"

#include <nlohmann/json.hpp>

#include <filesystem>
#include <regex>

namespace spool::detail {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

/// The names of the tensors in each file.
std::map<std::string, std::set<std::string>> read_index(PlainFile& index) {
  if (index.capacity() > max_header_bytes)
    index.refuse("is larger than 100 MB, the limit for an index of shards");
  std::string text(static_cast<std::size_t>(index.capacity()), '\0');
  index.read(text.data(), text.size(), "text");
  json root;
  try {
    root = json::parse(text);
  } catch (const json::exception& error) {
    index.refuse("is not valid JSON in UTF-8: ", excerpt(error.what()));
  }
  const auto listing = root.find("weight_map");
  if (listing == root.end() || !listing->is_object())
    index.refuse("is no index of shards: it has no object \"weight_map\"");
  std::map<std::string, std::set<std::string>> shards;
  for (const auto& [name, shard] : listing->items()) {
    if (!shard.is_string()) index.refuse("names no file for ", excerpt(name));
    const fs::path path = shard.get<std::string>();
    if (path.is_absolute() || std::ranges::count(path, fs::path("..")) != 0)
      index.refuse("names the shard ", excerpt(path.string()), ", which is outside its folder");
    shards[path.string()].insert(name);
  }
  return shards;
}

TensorMap read_shard(std::string_view op, const fs::path& path, const Selection& selection) {
  PlainFile file({op, path.string()});
  Metadata none;
  return read_safetensors(file, none, selection);
}

}  // namespace

TensorMap read_shards(PlainFile& index, const Selection& selection) {
  TensorMap tensors;
  for (auto& [shard, names] : read_index(index)) {
    if (selection)
      std::erase_if(names, [&](const std::string& name) { return !selection->contains(name); });
    if (names.empty()) continue;
    tensors.merge(read_shard(index.op, fs::path(index.path).parent_path() / shard, names));
    for (const std::string& name : names) {
      if (!tensors.contains(name))
        index.refuse("lists ", excerpt(name), " in ", excerpt(shard), ", which lacks it");
    }
  }
  return tensors;
}

TensorMap read_shard_folder(const FileName& folder, const Selection& selection) {
  std::set<std::string> indices, files;
  std::error_code error;
  for (fs::directory_iterator entry(folder.path, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename().string();
    if (name.starts_with('.')) continue;  // As macOS leaves beside each file.
    if (name.ends_with(".safetensors.index.json")) indices.insert(name);
    if (name.ends_with(".safetensors")) files.insert(name);
  }
  if (error) folder.refuse("cannot be read: ", error.message());
  if (indices.size() > 1)
    folder.refuse("has several indices, such as ", excerpt(*indices.begin()), " and ",
                  excerpt(*indices.rbegin()), "; name one");
  if (!indices.empty()) {
    PlainFile index({folder.op, (fs::path(folder.path) / *indices.begin()).string()});
    return read_shards(index, selection);
  }
  if (files.empty()) folder.refuse("is a directory with no .safetensors file");
  const std::regex numbered(R"(.*-\d{1,9}-of-(\d{1,9})\.safetensors)");
  TensorMap tensors;
  for (const std::string& name : files) {
    if (std::smatch parts;
        std::regex_match(name, parts, numbered) && std::stoul(parts[1]) != files.size())
      folder.refuse("has no index, and ", files.size(), " .safetensors file(s), of which one is ",
                    excerpt(name));
  }
  for (const std::string& name : files) {
    TensorMap part = read_shard(folder.op, fs::path(folder.path) / name, selection);
    tensors.merge(part);
    if (!part.empty())
      folder.refuse("has ", excerpt(part.begin()->first), " in ", excerpt(name),
                    " and in another file; name one file");
  }
  return tensors;
}

}  // namespace spool::detail
