#pragma once

#include "json_file.hpp"
#include "pattern.hpp"

#include <map>
#include <numeric>
#include <queue>
#include <unordered_map>

namespace example {

using Ids = std::vector<std::int64_t>;

/// Byte-level BPE, as a tokenizer.json describes it.
class Tokenizer {
 public:
  static Tokenizer load(const std::filesystem::path& path) {
    return read_json(path, "a byte-level BPE tokenizer",
                     [](const nlohmann::json& json) { return Tokenizer(json); });
  }

  /// With the tokens that the model wants at the start, if any.
  Ids encode(std::string_view text) const {
    Ids ids = prefix_;
    for (const std::string_view part : added_pattern_.split(text)) {
      const auto added = added_.find(std::string(part));
      added != added_.end() ? ids.push_back(added->second) : encode_part(part, 0, ids);
    }
    return ids;
  }

  /// Its bytes, which may be part of a character; none for an id that the vocabulary lacks.
  std::string decode(std::int64_t id) const { return texts_.contains(id) ? texts_.at(id) : ""; }

  bool has_added_token(const std::string& text) const { return added_.contains(text); }

 private:
  struct Merge {
    std::size_t rank;
    std::int64_t result;
  };

  explicit Tokenizer(const nlohmann::json& json) {
    const nlohmann::json& model = json.at("model");
    expect_settings(json, {{"normalizer", nullptr}});
    expect_settings(model, {{"type", "BPE"},
                            {"byte_fallback", false},
                            {"continuing_subword_prefix", ""},
                            {"end_of_word_suffix", ""}});
    if (!add_splits(json.at("pre_tokenizer"))) throw spool::Error("it has no ByteLevel step");
    keeps_known_words_ = model.value("ignore_merges", false);
    read_vocabulary(model.at("vocab"));
    for (const nlohmann::json& merge : model.at("merges")) add_merge(merge, model["vocab"]);
    read_added_tokens(json.value("added_tokens", nlohmann::json::array()));
    read_prefix(json.value("post_processor", nlohmann::json()));
  }

  /// Whether there is a ByteLevel step among them.
  bool add_splits(const nlohmann::json& step) {
    const std::string type = step.at("type");
    bool is_byte_level = type == "ByteLevel";
    if (type == "Sequence") {
      for (const nlohmann::json& each : step.at("pretokenizers"))
        is_byte_level = add_splits(each) || is_byte_level;
    } else if (type == "Digits") {
      splits_.emplace_back(step.value("individual_digits", false) ? "\\p{N}" : "\\p{N}+");
    } else if (type == "Split") {
      expect_settings(step, {{"behavior", "Isolated"}, {"invert", false}});
      splits_.emplace_back(step.at("pattern").at("Regex").get<std::string>());
    } else if (is_byte_level) {
      expect_settings(step, {{"add_prefix_space", false}});
      // The format fixes this one: it is GPT-2's.
      if (step.value("use_regex", true))
        splits_.emplace_back(
            R"('(?:[stmd]|re|ve|ll)| ?(?:\p{L}+|\p{N}+|[^\s\p{L}\p{N}]+)|\s+(?!\S)|\s+)");
    } else {
      throw spool::Error("it has a step " + type);
    }
    return is_byte_level;
  }

  /// The file spells a byte that does not print as a character from U+0100 on.
  void read_vocabulary(const nlohmann::json& vocabulary) {
    std::string unprintable;
    for (int byte = 0; byte < 256; ++byte) {
      if (byte <= ' ' || (byte >= 127 && byte <= 160) || byte == 173)
        unprintable += static_cast<char>(byte);
    }
    for (const auto& [spelling, id] : vocabulary.items()) {
      std::string text;
      for (std::size_t i = 0; i < spelling.size(); ++i) {
        std::size_t code = static_cast<unsigned char>(spelling[i]);
        if (code >= 128) code = (code & 31) << 6 | (spelling[++i] & 63);
        text += code < 256 || code - 256 >= unprintable.size() ? static_cast<char>(code)
                                                               : unprintable[code - 256];
      }
      ids_[text] = id;
      texts_[id] = text;
    }
  }

  /// Older files join the two with a space.
  void add_merge(const nlohmann::json& merge, const nlohmann::json& vocabulary) {
    const std::string both =
        merge.is_string() ? merge.get<std::string>()
                          : merge.at(0).get<std::string>() + ' ' + merge.at(1).get<std::string>();
    const std::string left = both.substr(0, both.find(' ')),
                      right = both.substr(both.find(' ') + 1);
    merges_.try_emplace(
        {vocabulary.at(left).get<std::int64_t>(), vocabulary.at(right).get<std::int64_t>()},
        Merge{merges_.size(), vocabulary.at(left + right)});
  }

  void read_added_tokens(const nlohmann::json& tokens) {
    for (const nlohmann::json& token : tokens) {
      expect_settings(token, {{"lstrip", false}, {"rstrip", false}, {"single_word", false}});
      texts_[token.at("id")] = token.at("content");
      added_[token.at("content")] = token.at("id");
    }
    // Of two that start alike, the longer comes first.
    std::string choices = "(*FAIL)";
    for (const auto& entry : added_) {
      choices += '|';
      for (const unsigned char c : entry.first)
        choices.append(c < 128 && std::isalnum(c) == 0 ? "\\" : "") += static_cast<char>(c);
    }
    added_pattern_ = Pattern(choices);
  }

  void read_prefix(const nlohmann::json& step) {
    if (step.is_null()) return;
    for (const nlohmann::json& each : step.value("processors", nlohmann::json::array()))
      read_prefix(each);
    for (const nlohmann::json& part : step.value("single", nlohmann::json::array())) {
      if (!part.contains("SpecialToken")) break;
      prefix_.push_back(added_.at(part["SpecialToken"].at("id")));
    }
  }

  void encode_part(std::string_view text, std::size_t split, Ids& ids) const {
    if (split == splits_.size()) return encode_word(std::string(text), ids);
    for (const std::string_view piece : splits_[split].split(text))
      encode_part(piece, split + 1, ids);
  }

  /// Merges the neighbours of the lowest rank, the leftmost first, until no merge is left.
  void encode_word(const std::string& word, Ids& ids) const {
    if (keeps_known_words_ && ids_.contains(word)) return ids.push_back(ids_.at(word));
    constexpr std::int64_t gone = -1;
    Ids tokens{gone};
    for (const char byte : word) {
      // As in the tokenizers package, a byte that has no token is dropped.
      if (const auto found = ids_.find({byte}); found != ids_.end())
        tokens.push_back(found->second);
    }
    tokens.push_back(gone);
    std::vector<std::size_t> next(tokens.size()), previous(tokens.size());
    std::iota(next.begin(), next.end(), 1);
    std::iota(previous.begin() + 1, previous.end(), 0);
    std::priority_queue<std::array<std::size_t, 2>, std::vector<std::array<std::size_t, 2>>,
                        std::greater<>>
        queue;
    const auto merge_at = [&](std::size_t i) { return merges_.find({tokens[i], tokens[next[i]]}); };
    const auto offer = [&](std::size_t i) {
      if (const auto merge = merge_at(i); merge != merges_.end())
        queue.push({merge->second.rank, i});
    };
    for (std::size_t i = 1; i + 1 < tokens.size(); ++i) offer(i);
    while (!queue.empty()) {
      const auto [rank, i] = queue.top();
      queue.pop();
      const auto merge = merge_at(i);
      if (merge == merges_.end() || merge->second.rank != rank) continue;
      tokens[i] = merge->second.result;
      tokens[next[i]] = gone;
      next[i] = next[next[i]];
      previous[next[i]] = i;
      offer(previous[i]);
      offer(i);
    }
    std::ranges::copy_if(tokens, std::back_inserter(ids),
                         [](std::int64_t id) { return id != gone; });
  }

  std::vector<Pattern> splits_;
  std::unordered_map<std::string, std::int64_t> ids_;
  std::unordered_map<std::int64_t, std::string> texts_;
  std::map<std::pair<std::int64_t, std::int64_t>, Merge> merges_;
  bool keeps_known_words_ = false;
  std::map<std::string, std::int64_t, std::greater<>> added_;
  Pattern added_pattern_{"(*FAIL)"};
  Ids prefix_;
};

/// All of a stream, without the mark that some editors put at the start of UTF-8.
inline std::string read_text(std::istream& in) {
  std::string text(std::istreambuf_iterator<char>(in), {});
  return text.starts_with("\xEF\xBB\xBF") ? text.substr(3) : text;
}

}  // namespace example
