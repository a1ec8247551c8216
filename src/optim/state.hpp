#pragma once

#include "core/check.hpp"

#include <spool/expr.hpp>
#include <spool/optim/schedules.hpp>
#include <spool/tensor_map.hpp>

#include <cmath>
#include <deque>
#include <functional>
#include <unordered_set>

namespace spool::detail {

/// The numbers in an update that change from step to step. A captured step is fed them.
using UpdateFactors = std::array<double, 3>;

inline constexpr std::size_t max_moments = 3;

/// One real element of an update, in the dtype that its parameter is computed in.
struct UpdateValues {
  Expr parameter;
  Expr gradient;
  std::array<Expr, max_moments> moments;
  std::array<Expr, std::tuple_size_v<UpdateFactors>> factors;
};

/// What a group's options amount to.
struct Rule {
  /// The options but the rate, as a checkpoint names them.
  std::vector<std::pair<std::string_view, double>> settings;
  /// The tensors kept for each parameter, by PyTorch's names. They start as zeros.
  std::vector<std::string_view> moments = {};
  std::function<UpdateFactors(double lr, std::int64_t step)> factors = {};
  /// Replaces the parameter and the moments by their next values.
  std::function<void(UpdateValues&)> update = {};
};

inline void check_range(std::string_view op, std::string_view option, double value,
                        double limit = HUGE_VAL) {
  if (!(value >= 0 && value < limit)) fail(op, option, " must be in [0, ", limit, "), not ", value);
}

inline void check_positive(std::string_view op, std::string_view option, std::int64_t count) {
  if (count < 1) fail(op, option, " must be positive, not ", count);
}

/// What gave a group the rate that it has. A checkpoint holds these letters.
enum class RateSource : char { options = 'o', schedule = 's', caller = 'c' };

/// A number as a checkpoint holds it, with every digit.
Tensor saved_real(double value);

/// Takes saved values one by one, refusing any that does not fit. Writes wait for `commit`, so that
/// a refusal changes nothing.
class Restoration {
 public:
  explicit Restoration(TensorMap saved) : saved_(std::move(saved)) {}

  /// A tensor of one of `accepted`.
  Tensor take(const std::string& key, const Shape& shape, DTypeSet accepted = dtypes::floating);
  double take_real(const std::string& key);
  /// An integer that is not negative.
  std::int64_t take_count(const std::string& key);
  /// Takes a number that must equal the running program's.
  void expect(const std::string& key, double value);
  /// Refuses any key that was not taken.
  void expect_no_more() const;

  void plan(std::function<void()> write) { writes_.push_back(std::move(write)); }
  void commit() const;

 private:
  TensorMap saved_;
  std::vector<std::function<void()>> writes_;
};

/// An optimizer's groups, and what it keeps for each parameter.
class OptimizerState : public std::enable_shared_from_this<OptimizerState> {
 public:
  struct Group {
    Rule rule;
    double lr;
    double base_lr;  ///< Where a schedule starts from.
    RateSource source = RateSource::options;
  };
  struct Entry {
    Tensor parameter;
    std::size_t group;
    std::vector<Tensor> moments = {};
    std::int64_t steps = 0;
  };

  OptimizerState(std::string_view name, const std::vector<Tensor>& parameters, double lr,
                 Rule rule);
  virtual ~OptimizerState() = default;

  void add_group(const std::vector<Tensor>& parameters, double lr, Rule rule);
  Group& group_at(std::size_t index);

  virtual void step();
  virtual Tensor step(const std::function<Tensor()>& closure);

  /// The state as a checkpoint holds it. `names` has each entry's name in the model, or is empty
  /// there if the model lacks it.
  virtual TensorMap save(const std::vector<std::string>& names) const;
  /// Checks what `save` gave against this optimizer, and plans to write it.
  virtual void restore(Restoration& saved, const std::vector<std::string>& names);

  std::string_view name;
  std::vector<Group> groups;
  std::deque<Entry> entries;  ///< Captured steps hold their addresses.
  std::int64_t schedules_made = 0;

 protected:
  /// How the keys of an entry's state begin.
  static std::string key_of(const std::vector<std::string>& names, std::size_t entry);
  /// Calls it with the tape on, whatever the caller's mode.
  Tensor run_closure(const std::function<Tensor()>& closure) const;

 private:
  void prepare_moments(Entry& entry) const;
  void update(Entry& entry, const Tensor& gradient);

  std::unordered_set<const TensorImpl*> known_parameters_;
};

/// A point of a schedule: the rate lies `share` of the way from `floor` to a group's base rate.
struct CurvePoint {
  double share;
  double floor = 0;
};

struct ScheduleState {
  /// Whether the optimizer still follows this schedule.
  bool is_latest() const { return serial == optimizer->schedules_made; }
  double rate(double base_lr) const;

  std::string kind;
  std::shared_ptr<OptimizerState> optimizer;
  std::function<CurvePoint(std::int64_t step)> curve;  ///< Empty if it follows a metric.
  /// For one that does: what it makes of the next, and what it has to remember for that.
  std::function<void(ScheduleState&, double metric)> observe = {};
  std::map<std::string, double> memory = {};
  std::int64_t steps = 0;
  std::int64_t serial = 0;  ///< Only the optimizer's latest schedule may step.
};

/// The library's way into the public handles.
struct OptimAccess {
  static const std::shared_ptr<OptimizerState>& state(const optim::Optimizer& optimizer) {
    return optimizer.state_;
  }
  static ScheduleState& state(const optim::LRScheduler& schedule) { return *schedule.state_; }
};

}  // namespace spool::detail
