// Fits a damped oscillation to noisy measurements, with standard errors and a plot.
#include "command_line.hpp"
#include "output_paths.hpp"

#include <cstdio>
#include <fstream>

namespace {

using spool::Tensor;

constexpr std::array names{"amplitude", "decay", "frequency", "phase", "offset"};
constexpr std::array truth{2.0, 0.3, 2.5, 0.6, 0.5};
constexpr double duration = 10;

Tensor oscillation(const Tensor& p, const Tensor& t) {
  return p[0] * exp(-p[1] * t) * cos(p[2] * t + p[3]) + p[4];
}

/// Draws the measurements as dots, and the fit as a line.
void plot(const std::string& path, const Tensor& t, const Tensor& y, const Tensor& parameters) {
  const Tensor grid = spool::linspace(0, duration, 400, t.options());
  const Tensor curve = oscillation(parameters, grid), all = spool::cat({y, curve});
  const double low = std::floor(all.amin().item<double>());
  const double range = std::floor(all.amax().item<double>()) + 1 - low;
  const auto pixels = [&](const Tensor& across, const Tensor& up) {
    return spool::stack({60 + across * (600 / duration), 330 - (up - low) * (300 / range)}, 1)
        .to_vector<double>();
  };
  std::ofstream svg(path);
  svg.precision(4);
  svg << "<svg xmlns='http://www.w3.org/2000/svg' width='680' height='370' font-size='12' "
         "font-family='sans-serif' text-anchor='end'><rect width='100%' height='100%' "
         "fill='white'/><text x='50' y='16'>signal</text><text x='660' y='364'>time</text>";
  for (int i = 0; i <= 4; ++i) {
    svg << "\n<path d='M60 " << 330 - 75 * i << "h600' stroke='#ddd'/><text x='54' y='"
        << 334 - 75 * i << "'>" << low + range * i / 4 << "</text><text x='" << 64 + 150 * i
        << "' y='348'>" << duration * i / 4 << "</text>";
  }
  const std::vector<double> dots = pixels(t, y), line = pixels(grid, curve);
  for (std::size_t i = 0; i < dots.size(); i += 2)
    svg << "\n<circle r='2' fill='#888' cx='" << dots[i] << "' cy='" << dots[i + 1] << "'/>";
  svg << "\n<polyline fill='none' stroke='#2b6cb0' stroke-width='2' points='";
  for (const double coordinate : line) svg << coordinate << ' ';
  if (!(svg << "'/></svg>" << std::endl)) throw spool::Error("cannot write " + path);
}

}  // namespace

int main(int argc, char** argv) {
  std::int64_t points = 200;
  double noise = 0.1;
  std::uint64_t seed = 0;
  std::string path = "fit.svg";
  CLI::App app("Fits a damped oscillation to simulated measurements by Levenberg-Marquardt.");
  app.add_option("--points", points, "How many measurements")->check(CLI::Range(6, 1'000'000));
  app.add_option("--noise", noise, "Their standard deviation")->check(CLI::Range(0.0, 1e6));
  app.add_option("--seed", seed, "The seed of the noise");
  app.add_option("--plot", path, "The SVG file to draw in; empty for none")->capture_default_str();
  return example::run(app, argc, argv, [&](spool::Device device) {
    example::check_writable(path);
    spool::set_default_dtype(spool::float64);
    const spool::Generator generator(seed);
    const Tensor t = spool::linspace(0, duration, points, {.device = device});
    const Tensor y = oscillation(spool::from_vector(truth).to(device), t) +
                     noise * randn_like(t, {.generator = generator});

    const auto fit = spool::optim::levenberg_marquardt(
        [&](const Tensor& p) { return oscillation(p, t) - y; },
        spool::tensor({1.0, 0.1, 2.3, 0.0, 0.0}, {.device = device}));

    std::cout << "stopped after " << fit.iterations << " moves, as " << fit.stop_reason << '\n';
    std::printf("%-10s %10s %10s %8s\n", "parameter", "estimate", "std. error", "truth");
    for (int i = 0; i < std::ssize(names); ++i) {
      std::printf("%-10s %10.5f %10.5f %8.2f\n", names.at(i), fit.parameters[i].item<double>(),
                  fit.standard_errors[i].item<double>(), truth.at(i));
    }
    if (path.empty()) return;
    plot(path, t, y, fit.parameters);
    std::cout << "plotted in " << path << '\n';
  });
}
