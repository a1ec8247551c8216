#pragma once

#include "output_paths.hpp"

#include <spool/spool.hpp>

#include <CLI/CLI.hpp>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <numeric>

namespace example {

/// What a long run leaves behind: checkpoints to resume from, and its loss curve.
class RunLog {
 public:
  /// Adds --checkpoint, --resume and --curve to `app`.
  RunLog(CLI::App& app, const std::string& name) : checkpoint_(name + ".checkpoint.safetensors") {
    app.add_option("--checkpoint", checkpoint_, "The file that the run is saved to as it goes");
    app.add_flag("--resume", resume_, "Go on from that file, with the learning rate that it has");
    app.add_option("--curve", curve_, "Draw the loss of each step in this SVG file");
  }

  std::int64_t steps() const { return std::ssize(losses_) + std::ssize(pending_); }
  /// The loss stays on its device until it is needed, so a GPU does not wait for the host.
  void add(const spool::Tensor& loss) { pending_.push_back(loss.detach()); }

  /// The mean loss since the last call.
  double recent_loss() {
    const spool::Tensor recent = stack(std::exchange(pending_, {}));
    for (const float loss : recent.to_vector<float>()) losses_.push_back(loss);
    return recent.mean().item<double>();
  }

  /// Whether an option asks for something that only training gives.
  bool needs_training() const { return resume_ || !curve_.empty(); }

  /// Call it before training. With --resume, it restores the model, optimizer and schedule and the
  /// steps so far, and gives the checkpoint's extra tensors.
  std::optional<spool::TensorMap> start(auto&... parts) {
    if (checkpoint_.empty()) throw spool::Error("--checkpoint needs the name of a file");
    check_writable(checkpoint_);
    check_writable(curve_);
    if (!resume_) return {};
    spool::TensorMap extra = spool::load_checkpoint(checkpoint_, parts...);
    if (!extra.contains("losses"))
      throw spool::Error(checkpoint_ + " was not saved by this example");
    losses_ = extra["losses"].to_vector<float>();
    return extra;
  }

  /// Call it after `recent_loss`.
  void save(spool::TensorMap extra, const auto&... parts) const {
    extra["losses"] = spool::from_vector(losses_);
    spool::save_checkpoint(checkpoint_, parts..., extra);
  }

  /// With --curve, draws the losses as at most 400 means.
  void draw() const {
    if (curve_.empty()) return;
    const std::size_t span = losses_.size() / 400 + 1;
    std::vector<double> means;
    for (std::size_t i = 0; i + span <= losses_.size(); i += span)
      means.push_back(std::accumulate(&losses_[i], &losses_[i] + span, 0.0) / span);
    double top = 1e-9;
    for (const double mean : means) top = std::isfinite(mean) ? std::max(top, mean) : top;

    std::ofstream svg(curve_);
    svg.precision(4);
    svg << R"(<svg xmlns="http://www.w3.org/2000/svg" width="680" height="370" font-family="sans-serif" )"
        << R"(font-size="12" text-anchor="end"><rect width="100%" height="100%" fill="white"/>)"
        << R"(<text x="50" y="16">loss</text><text x="660" y="364">step</text>)";
    for (int i = 0; i <= 4; ++i) {
      svg << "\n<path d='M60 " << 330 - 75 * i << "h600' stroke='#ddd'/><text x='54' y='"
          << 334 - 75 * i << "'>" << top * i / 4 << "</text><text x='" << 64 + 150 * i
          << "' y='348'>" << losses_.size() * i / 4 << "</text>";
    }
    svg << "\n<polyline fill='none' stroke='#2b6cb0' points='";
    for (std::size_t i = 0; i < means.size(); ++i) {
      if (std::isfinite(means[i]))
        svg << 60 + 600.0 * (i + 1) * span / losses_.size() << ',' << 330 - 300 * means[i] / top
            << ' ';
    }
    if (!(svg << "'/></svg>" << std::endl)) throw spool::Error("cannot write " + curve_);
  }

 private:
  std::string checkpoint_;
  bool resume_ = false;
  std::string curve_;
  std::vector<float> losses_;
  std::vector<spool::Tensor> pending_;
};

}  // namespace example
