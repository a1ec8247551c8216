// Levenberg-Marquardt against the certified answers of NIST's nonlinear regression problems.
// nist FOLDER, where that has the Statistical Reference Datasets as Misra1a.dat and so on.
#include <spool/spool.hpp>

#include <cstdio>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <map>
#include <numbers>
#include <sstream>

namespace {

using spool::Tensor;
using T = const Tensor&;
using Model = Tensor (*)(T b, T x);

constexpr double pi = std::numbers::pi;

Tensor saturation(T b, T x) { return b[0] * (1 - exp(-b[1] * x)); }
Tensor chwirut(T b, T x) { return exp(-b[0] * x) / (b[1] + b[2] * x); }
Tensor decays(T b, T x) {
  return b[0] * exp(-b[1] * x) + b[2] * exp(-b[3] * x) + b[4] * exp(-b[5] * x);
}
Tensor peaks(T b, T x) {
  const auto peak = [&](int k) { return b[k] * exp(-square((x - b[k + 1]) / b[k + 2])); };
  return b[0] * exp(-b[1] * x) + peak(2) + peak(5);
}
Tensor rational(T b, T x) {
  const std::int64_t degree = b.numel() / 2;
  Tensor above = b[0], below = ones_like(x);
  for (std::int64_t k = 1; k <= degree; ++k) {
    above = above + b[k] * pow(x, k);
    below = below + b[degree + k] * pow(x, k);
  }
  return above / below;
}
Tensor cycles(T b, T x) {
  const auto wave = [&](T phase, int k) { return b[k] * cos(phase) + b[k + 1] * sin(phase); };
  return b[0] + wave(2 * pi * x / 12, 1) + wave(2 * pi * x / b[3], 4) + wave(2 * pi * x / b[6], 7);
}

std::map<std::string, Model> models() {
  return {
      {"Bennett5", [](T b, T x) { return b[0] * pow(b[1] + x, -1 / b[2]); }},
      {"BoxBOD", saturation},
      {"Chwirut1", chwirut},
      {"Chwirut2", chwirut},
      {"DanWood", [](T b, T x) { return b[0] * pow(x, b[1]); }},
      {"ENSO", cycles},
      {"Eckerle4", [](T b, T x) { return b[0] / b[1] * exp(-0.5 * square((x - b[2]) / b[1])); }},
      {"Gauss1", peaks},
      {"Gauss2", peaks},
      {"Gauss3", peaks},
      {"Hahn1", rational},
      {"Kirby2", rational},
      {"Lanczos1", decays},
      {"Lanczos2", decays},
      {"Lanczos3", decays},
      {"MGH09", [](T b, T x) { return b[0] * (x * x + x * b[1]) / (x * x + x * b[2] + b[3]); }},
      {"MGH10", [](T b, T x) { return b[0] * exp(b[1] / (x + b[2])); }},
      {"MGH17", [](T b, T x) { return b[0] + b[1] * exp(-x * b[3]) + b[2] * exp(-x * b[4]); }},
      {"Misra1a", saturation},
      {"Misra1b", [](T b, T x) { return b[0] * (1 - pow(1 + b[1] * x / 2, -2)); }},
      {"Misra1c", [](T b, T x) { return b[0] * (1 - rsqrt(1 + 2 * b[1] * x)); }},
      {"Misra1d", [](T b, T x) { return b[0] * b[1] * x / (1 + b[1] * x); }},
      {"Nelson", [](T b, T x) { return b[0] - b[1] * x[0] * exp(-b[2] * x[1]); }},
      {"Rat42", [](T b, T x) { return b[0] / (1 + exp(b[1] - b[2] * x)); }},
      {"Rat43", [](T b, T x) { return b[0] / pow(1 + exp(b[1] - b[2] * x), 1 / b[3]); }},
      {"Roszman1", [](T b, T x) { return b[0] - b[1] * x - atan(b[2] / (x - b[3])) / pi; }},
      {"Thurber", rational},
  };
}

struct Problem {
  std::string difficulty;
  Tensor table;  ///< Rows of the two starts, the certified values and their standard deviations.
  Tensor data;   ///< Rows of y and each x.
};

Problem read_problem(const std::filesystem::path& path) {
  std::ifstream file(path);
  if (!file) throw spool::Error("cannot open " + path.string());
  Problem problem;
  std::vector<Tensor> table, data;
  int headings = 0;
  for (std::string line; std::getline(file, line);) {
    std::istringstream words(line);
    std::string first, second;
    if (headings < 2) words >> first >> second;
    headings += first == "Data:" ? 1 : 0;
    if (second == "Level") problem.difficulty = first;
    const std::vector<double> numbers{std::istream_iterator<double>(words), {}};
    if (second == "=" && numbers.size() == 4) table.push_back(spool::from_vector(numbers));
    if (first.empty() && !numbers.empty()) data.push_back(spool::from_vector(numbers));
  }
  problem.table = stack(table, 1);
  problem.data = stack(data, 1);
  return problem;
}

double digits(T found, T certified) {
  return std::min(11.0, -std::log10(abs(found / certified - 1).amax().item<double>()));
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw spool::Error("usage: nist FOLDER");
  int misses = 0;
  std::puts("problem   difficulty start digits of-errors moves");
  for (const auto& [name, model] : models()) {
    const Problem problem = read_problem(std::filesystem::path(argv[1]) / (name + ".dat"));
    const Tensor y = name == "Nelson" ? log(problem.data[0]) : problem.data[0];
    const Tensor x = problem.data.slice(0, 1).squeeze(0);
    for (const int start : {0, 1}) {
      const auto fit = spool::optim::levenberg_marquardt(
          [&, model = model](T b) { return model(b, x) - y; }, problem.table[start]);
      const double reached = digits(fit.parameters, problem.table[2]);
      misses += problem.difficulty != "Higher" && !(reached >= 6 && fit.converged()) ? 1 : 0;
      std::printf("%-9s %-10s %5d %6.1f %9.1f %5d  %s\n", name.c_str(), problem.difficulty.c_str(),
                  start + 1, reached, digits(fit.standard_errors, problem.table[3]),
                  static_cast<int>(fit.iterations),
                  std::string(to_string(fit.stop_reason)).c_str());
    }
  }
  std::printf("%d fits of lower or average difficulty miss 6 digits\n", misses);
  return misses == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 2;
}
