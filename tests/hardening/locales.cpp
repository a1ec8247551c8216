// Spool's texts are the same whichever locale the host program has made global.
#include "catch.hpp"
#include "support/testing.hpp"

#include <locale>

using namespace testing;

namespace {

struct DecimalComma : std::numpunct<char> {
  char do_decimal_point() const override { return ','; }
  char do_thousands_sep() const override { return '.'; }
  std::string do_grouping() const override { return "\3"; }
};

std::string message_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

std::vector<std::string> every_text() {
  const TemporaryFolder folder;
  const Tensor x = full({1200, 1}, 1234.5, on(float64, true));
  const nn::Sequential net(nn::Linear(1200, 2), nn::Softplus(1.5), nn::Dropout(0.25));
  const auto wrong = custom_function(
      "wrong", [](FunctionContext&, const Tensor& v) { return v * 1000.5; },
      [](FunctionContext&, const Tensor& g) { return g * 2000.5; });
  std::vector<std::string> texts{text(x.shape()),
                                 text(x),
                                 text(net),
                                 to_dot(x * 2),
                                 message_of([&] { dropout(x, 1234.5); }),
                                 message_of([&] { x.select(0, 5000); }),
                                 message_of([&] { gradcheck(wrong, leaf({1.0})); }),
                                 message_of([&] {
                                   net.load_state_dict({{"0.weight", x}});
                                 })};
  save_tensor(folder / "x.npy", x);
  save(folder / "x.safetensors", {{"x", x}});
  for (const char* name : {"x.npy", "x.safetensors"}) texts.push_back(read_file(folder / name));
  CHECK_CLOSE(load_tensor(folder / "x.npy"), x);
  CHECK_CLOSE(load(folder / "x.safetensors").at("x"), x);
  return texts;
}

}  // namespace

TEST_CASE("a decimal comma and grouped digits change no text") {
  const std::vector<std::string> usual = every_text();
  const std::locale previous = std::locale::global({std::locale::classic(), new DecimalComma});
  const std::string own = text(1200.5);
  const std::vector<std::string> foreign = every_text();
  std::locale::global(previous);
  CHECK(own == "1.200,5");
  CHECK(foreign[0] == "(1200, 1)");
  CHECK(foreign[2].find("Softplus(1.5, 20)") != std::string::npos);
  for (std::size_t i = 0; i < usual.size(); ++i) CHECK(foreign[i] == usual[i]);
}
