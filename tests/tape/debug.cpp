#include "catch.hpp"
#include "dispatch/apply.hpp"
#include "support/testing.hpp"

#include <spool/debug.hpp>
#include <spool/derivatives.hpp>

#include <nlohmann/json.hpp>

using namespace testing;

namespace {

std::size_t count(const std::string& text, const std::string& part) {
  std::size_t found = 0;
  for (auto at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++found;
  return found;
}

Tensor doubled(const std::string& name, const Tensor& x) {
  return custom_function(
      name, [](FunctionContext&, const Tensor& v) { return v + v; },
      [](FunctionContext&, const Tensor& g) { return g + g; })(x);
}

/// An op that is composed of others.
Tensor composed(const std::function<Tensor()>& body) { return detail::composite("composed", body); }

OpProfile row(const Profiler& profiler, const std::string& name) {
  for (const OpProfile& op : profiler.ops()) {
    if (op.name == name) return op;
  }
  return {};
}

}  // namespace

TEST_CASE("the tape as DOT has ops, shapes and saved bytes") {
  const Tensor w = leaf({1.0, 2.0, 3.0});
  const Tensor h = exp(w);
  const Tensor loss = (h + w).sum();
  CHECK(to_dot(loss, {{"w", w}, {"h", h}}) == R"(digraph tape {
  node [shape=box];
  n0 [label="sum"];
  n1 -> n0 [label="(3) float64"];
  n1 [label="add"];
  n2 -> n1 [label="(3) float64"];
  n3 -> n1 [label="(3) float64"];
  n2 [label="h\nexp\nsaves 24 bytes"];
  n3 -> n2 [label="(3) float64"];
  n3 [label="w\nleaf", shape=ellipse];
  out0 [label="() float64", shape=plaintext];
  n0 -> out0;
}
)");
  loss.backward();
  CHECK(count(to_dot({loss, make(1.0)}), "saves") == 0);
  const std::string dot = to_dot(checkpoint([](const Tensor& v) { return exp(exp(v)); }, w));
  CHECK(count(dot, "saves") == 1);
  CHECK(count(dot, "checkpoint\\nsaves 24 bytes") == 1);
  CHECK_FAILS(to_dot(Tensor()), "to_dot", "undefined");
}

TEST_CASE("names stay text in DOT") {
  const Tensor w = leaf(1.0);
  const std::string name = "a\"];\\N &lt; \xff\n\xc3\xa9\x01\\";
  const std::string dot = to_dot(doubled(name, w), {{name, w}});
  CHECK(count(dot, "\"a\\\"];\\\\N &amp;lt; \xef\xbf\xbd\\n\xc3\xa9 \\\\") == 2);
  const std::string long_name = to_dot(w, {{std::string(20'000, 'z'), w}});
  CHECK(count(long_name, "z") == 20'000);
  CHECK(count(long_name, "z\\\nz") == 9);
}

TEST_CASE("a million nodes become DOT") {
  if (device.is_cuda()) return;
  Tensor y = leaf(1.0);
  for (int i = 0; i < 1'000'000; ++i) y = -y;
  CHECK(count(to_dot(y), "\"neg\"") == 1'000'000);
}

TEST_CASE("a composite names the nodes that it makes") {
  using OfOne = Tensor (*)(const Tensor&);
  for (const auto& [name, function] : std::map<std::string, OfOne>{
           {"norm", [](const Tensor& x) { return x.norm(3); }},
           {"mse_loss", [](const Tensor& x) { return mse_loss(x, ones_like(x)); }},
           {"rms_norm", [](const Tensor& x) { return rms_norm(x, {2}).sum(); }}}) {
    const Tensor x = leaf({1.0, 2.0}) * 1;
    const Tensor out = function(x);
    x.add_(1);
    CHECK_FAILS(out.backward(), "that " + name + " saved");
  }
  CHECK_FAILS(norm(leaf({1.0}), 3, 1), "norm");
  CHECK(count(to_dot(leaf({1.0}) * 2), "\"mul\"") == 1);
}

TEST_CASE("the anomaly mode names the op that makes a NaN") {
  const Tensor x = make({1.0, -1.0}, GENERATE(float64, bfloat16));
  const Tensor infinities = x * inf;
  {
    const DetectAnomaly guard;
    CHECK_FAILS(exp(log(x * 2)), "log: made a NaN", "(2)");
    CHECK_FAILS(x.clone().slice(0, 1).sqrt_(), "sqrt: made a NaN");
    CHECK_FAILS((x.detach().requires_grad_() * 1).log_(), "log: made a NaN");
    CHECK_FAILS(fuse([](Expr v) { return sum(sqrt(v)); })(x), "fuse: made a NaN");
    CHECK_FAILS(doubled("mine", composed([&] { return infinities.mean(); })), "composed: made");
    CHECK_FAILS(composed([&] { return infinities.sum(); }), "composed: made");
    CHECK_FAILS(infinities.to(complex128) * 0, "mul: made a NaN");
    CHECK_CLOSE(x + 1, Values{2, 0});
  }
  CHECK_CLOSE(log(x), Values{0, not_a_number});
}

TEST_CASE("the anomaly mode names structured ops") {
  const Tensor x = make({inf, -inf});
  const Tensor ones = make({1.0, 1.0});
  const DetectAnomaly guard;
  CHECK_FAILS(x.sum(), "sum: made a NaN");
  CHECK_FAILS(x.mean(), "mean: made a NaN");
  CHECK_FAILS(matmul(x, ones), "matmul: made a NaN");
  CHECK_FAILS(softmax(x, 0), "softmax: made a NaN");
  CHECK_FAILS(cumsum(x, 0), "cumsum: made a NaN");
  CHECK_FAILS(var(x), "var: made a NaN");
  CHECK_CLOSE(logsumexp(make({-inf, -inf})), Values{-inf});
  CHECK_CLOSE(cat({x, make({not_a_number})}), Values{inf, -inf, not_a_number});
  CHECK_CLOSE(make({not_a_number, 1.0}).mean(), Values{not_a_number});
}

TEST_CASE("the anomaly mode does not blame an op for a NaN that it drops or was given") {
  const Tensor x = leaf({1.0, -1.0});
  const Tensor data = make({not_a_number, 1.0});
  const DetectAnomaly guard;
  CHECK_CLOSE(composed([&] { return where(x > 0, sqrt(x), 0); }), Values{1, 0});
  CHECK_CLOSE(composed([&] { return sqrt(x)[0]; }), Values{1});
  CHECK_FAILS(composed([&] { return sqrt(x)[1]; }), "composed");
  CHECK_CLOSE(composed([&] { return data.slice(0); }) * 2, Values{not_a_number, 2});
  CHECK_CLOSE(data.clone().add_(1), Values{not_a_number, 2});
  (x * 2).backward(data);
  CHECK_CLOSE(x.grad(), Values{not_a_number, 2});
  CHECK_FAILS(composed([&] { return sqrt(x) + make({1.0, 2.0, 3.0}); }), "broadcast");
}

TEST_CASE("the anomaly mode names the backward that makes a NaN, and changes no gradient") {
  const Tensor w = zeros({2048}, on(float32, true));
  w.set_grad(ones_like(w));
  const Tensor data = full_like(w, not_a_number);
  const DetectAnomaly guard;
  const Tensor root = sqrt(w);
  CHECK_FAILS((root * 0 + w * 2).sum().backward(), "sqrt: backward made a NaN");
  CHECK_FAILS(where(data == data, data * w, 0).sum().backward(), "mul: backward", "saved");
  CHECK_CLOSE(w.grad(), ones_like(w));
  const auto mine = custom_function(
      "mine", [](FunctionContext&, const Tensor& v) { return v + 1; },
      [](FunctionContext&, const Tensor& g) { return log(-g); });
  CHECK_FAILS(grad({mine(w).sum()}, {w}), "mine: backward made a NaN");
}

TEST_CASE("the profiler counts calls and bytes, under the outermost op") {
  const Tensor x = ones({1000}, on(float32, true));
  Profiler profiler;
  std::optional<DetectAnomaly> guard(std::in_place);
  const Tensor a = exp(x);
  const Tensor b = exp(a);
  doubled("mine", b).backward(x.detach());
  profiler.stop();
  CHECK_FAILS(log(-x), "log");
  guard.reset();
  CHECK(detail::observers == nullptr);

  CHECK(row(profiler, "exp").calls == 2);
  CHECK(row(profiler, "exp").bytes == 8000);
  CHECK(row(profiler, "exp backward").calls == 2);
  CHECK(row(profiler, "mine").bytes == 4000);
  CHECK(row(profiler, "mine backward").calls == 1);
  for (const char* hidden : {"add", "not_equal", "neg"}) CHECK(row(profiler, hidden).calls == 0);
  std::ostringstream table;
  table << profiler;
  CHECK(count(table.str(), "\n") == profiler.ops().size() + 2);
  CHECK(count(table.str(), "\nexp backward ") == 1);
}

TEST_CASE("the profiler writes a Chrome trace") {
  const TemporaryFolder folder;
  const Tensor x = leaf(1.0);
  const Profiler profiler;
  profiler.export_chrome_trace(folder / "empty.json");
  CHECK(nlohmann::json::parse(read_file(folder / "empty.json"))["traceEvents"].empty());
  exp(doubled("a\"\xff", x));
  profiler.export_chrome_trace(folder / "trace.json");
  const auto events = nlohmann::json::parse(read_file(folder / "trace.json"))["traceEvents"];
  REQUIRE(events.size() == 2);
  CHECK(events[0]["name"].get<std::string>() == "a\"\xef\xbf\xbd");
  CHECK(events[1]["name"].get<std::string>() == "exp");
  CHECK(events[1]["ph"].get<std::string>() == "X");
  CHECK(events[0]["args"]["bytes"].get<int>() == 8);
  CHECK(events[1]["args"]["bytes"].get<int>() == 0);  // It reused its operand.
  CHECK(events[1]["ts"].get<double>() >= events[0]["ts"].get<double>());
  CHECK_FAILS(profiler.export_chrome_trace(folder / "no/trace.json"), "no/trace.json", "No such");
}

TEST_CASE("an op that the anomaly mode stops leaks nothing") {
  const Tensor x = full({1000}, -1, on(float64, true));
  const auto root = custom_function(
      "root", [](FunctionContext& /*context*/, const Tensor& a) { return sqrt(a); },
      [](FunctionContext& /*context*/, const Tensor& g) { return g; });
  const DetectAnomaly guard;
  const auto before = memory_stats(device).live_bytes;
  CHECK_FAILS(root(x), "root", "NaN");
  CHECK_FAILS(sqrt(x), "sqrt", "NaN");
  CHECK(memory_stats(device).live_bytes == before);
}
