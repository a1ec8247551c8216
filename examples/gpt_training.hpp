#pragma once

#include "gpt_model.hpp"
#include "progress.hpp"
#include "run_log.hpp"

#include <chrono>
#include <cstdio>

namespace example {

struct GptTraining {
  std::int64_t steps;
  std::int64_t batch;
  double lr;
  std::int64_t context = 128;
  bool autocast = false;

  void add_options(CLI::App& app) {
    app.add_option("--steps", steps, "Training steps")->check(CLI::Range(0, 1000000000));
    app.add_option("--batch", batch, "Windows per step")->check(CLI::Range(1, 1000000));
    app.add_option("--context", context, "Tokens per window")->check(CLI::Range(1, 1000000));
    app.add_option("--lr", lr, "AdamW's greatest learning rate");
    app.add_flag("--autocast", autocast, "Multiply in bfloat16, which is faster on a GPU");
  }

  /// Trains on random windows of the vector `tokens`.
  void run(const Gpt& model, const Tensor& tokens, RunLog& log) const {
    namespace optim = spool::optim;
    // Only matrices decay.
    std::vector<Tensor> matrices, vectors;
    for (const Tensor& each : model.parameters())
      (each.dim() == 2 ? matrices : vectors).push_back(each);
    optim::AdamW optimizer(matrices, {.lr = lr, .weight_decay = 0.1});
    optimizer.add_param_group(vectors, {.lr = lr, .weight_decay = 0});
    const std::int64_t warm_up = steps / 20 + 1;
    optim::SequentialLR schedule(
        optimizer,
        {optim::LinearLR(optimizer, {.start_factor = 0.05, .total_iters = warm_up}),
         optim::CosineAnnealingLR(optimizer, steps + 1, {.eta_min = lr / 10})},
        {warm_up});
    // The one setting of the model that the shapes of its weights do not show.
    const Tensor heads = spool::tensor(model.config.heads);
    if (const auto extra = log.start(model, optimizer, schedule)) {
      if (extra->contains("heads") && (extra->at("heads") != heads).any().item<bool>())
        throw spool::Error("the checkpoint's model has another number of heads");
      if (log.steps() >= steps)
        std::cerr << "the checkpoint has " << log.steps() << " steps; raise --steps to train on\n";
    }

    const std::int64_t length = std::min({context, model.config.context, tokens.size(0) - 1}) + 1;
    const Tensor offsets = spool::arange(length, {.device = tokens.device()});
    const auto step = spool::capture([&](const Tensor& starts) {
      const spool::Autocast precision(autocast);
      optimizer.zero_grad();
      const Tensor loss =
          model.loss(tokens.index_select(0, (starts + offsets).flatten()).reshape({batch, length}));
      loss.backward();
      optim::clip_grad_norm_(model.parameters(), 1.0);
      optimizer.step();
      return loss;
    });

    model.train();
    Progress progress("training", steps);
    const auto start = std::chrono::steady_clock::now();
    while (log.steps() < steps) {
      log.add(step(
          spool::randint(0, tokens.size(0) - length + 1, {batch, 1}, {.device = tokens.device()})));
      schedule.step();
      progress.show(log.steps());
      if (log.steps() % 100 != 0 && log.steps() != steps) continue;
      const double loss = log.recent_loss();
      log.save({{"heads", heads}}, model, optimizer, schedule);
      const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
      progress.erase();
      std::printf("step %5d  loss %.4f  %.1f s\n", static_cast<int>(log.steps()), loss,
                  elapsed.count());
      std::fflush(stdout);
    }
    model.eval();
    log.draw();
  }
};

}  // namespace example
